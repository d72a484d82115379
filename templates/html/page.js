"use strict";
// Values reach the page only as escaped attributes, and leave them only as textContent.
for (const grid of document.querySelectorAll(".grid")) {
  const map = grid.querySelector(".map");
  const cells = [...map.querySelectorAll(".cell")];
  const columns = Number(map.style.getPropertyValue("--columns"));
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  let chosen = null;

  const choose = (cell) => {
    if (!cell) return;
    chosen?.classList.remove("chosen");
    chosen = cell;
    cell.classList.add("chosen");
    const state = grid.querySelector(`.legend [data-state="${cell.classList[1]}"] span`);
    grid.querySelector(".chosen-cta").textContent = `${cell.title}:`;
    grid.querySelector(".chosen-state").textContent = state.textContent + (cell.matches(".writer") ? ", likely writer" : "");
    grid.querySelector(".chosen-waits").textContent = cell.dataset.waits ?? "";
    for (const list of grid.querySelectorAll("aside ul")) list.hidden = list.dataset.layout !== cell.dataset.layout;
  };

  map.addEventListener("click", (event) => choose(event.target.closest(".cell")));
  map.addEventListener("keydown", (event) => {
    if (!(event.key in steps)) return;
    event.preventDefault();
    choose(cells[cells.indexOf(chosen) + steps[event.key]]);
    chosen?.scrollIntoView({ block: "nearest" });
  });
  for (const link of document.querySelectorAll(`a[href="#${grid.id}"][data-cta]`)) {
    link.addEventListener("click", () => choose(cells.find((cell) => cell.title === link.dataset.cta)));
  }
  choose(map.querySelector(".cell.stuck, .cell.possible") ?? map.querySelector(".cell[data-layout]") ?? cells[0]);
}

for (const link of document.querySelectorAll("#ranks a")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}

// Paper cannot be clicked, so what is closed is opened for the time of the print.
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...opened, ...document.querySelectorAll("details:not([open])")];
  for (const section of opened) section.open = true;
});
addEventListener("afterprint", () => {
  for (const section of opened.splice(0)) section.open = false;
});
