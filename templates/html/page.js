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
    grid.querySelector(".chosen-state").textContent = state.textContent;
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
  choose(map.querySelector(".cell.stuck") ?? map.querySelector(".cell[data-layout]") ?? cells[0]);
}

for (const link of document.querySelectorAll("#ranks a")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
