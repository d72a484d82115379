import pytest
from bundle.captures import members, staged

from hangscope._report.bundle import write_bundle
from hangscope._report.document import build_document
from hangscope._report.text import render_report


def renamed(case, name, sm=90):
    snapshot = staged(case, sm)
    for grid in snapshot.grids:
        grid.name = name or grid.name
    return [("core", snapshot)]


@pytest.mark.parametrize(
    ("case", "name", "sm", "reports"),
    [
        ("tensorrt", "_ZN4vllm22persistent_topk_kernelILi1024EEEvv", 90, ["vllm/pull/41444"]),
        ("oversubscribed", "persistent_topk_kernel", 90, ["vllm/pull/41189"]),
        ("tensorrt", "RadixTopKMaskLogitsKernel_MultiCTA", 90, ["flashinfer/pull/3615"]),
        ("named-barriers", "sparse_mla_prefill_mg_kernel", 90, ["flashinfer/pull/4732"]),
        ("idle-producer", "bmm_Bfloat16_E2m1E2m1_sm100f", 90, ["flashinfer/issues/3971"]),
        ("guardrail-trap", "bmm_Bfloat16_E2m1E2m1_sm100f", 100, ["flashinfer/issues/4611"]),
        ("wild-store", "bmm_Bfloat16_E2m1E2m1_sm100f", 90, []),
        ("named-barriers", "persistent_topk_kernel", 90, []),
        ("tensorrt", None, 90, []),
    ],
)
def test_a_resemblance_needs_both_the_cause_and_the_kernel(case, name, sm, reports):
    finding = build_document(renamed(case, name, sm))["findings"][0]
    assert [hang["url"].split("/", 4)[4] for hang in finding["resembles"]] == reports


def test_every_form_of_the_report_links_to_it(tmp_path):
    inputs = renamed("oversubscribed", "persistent_topk_kernel")
    write_bundle(inputs, path := tmp_path / "hang.tar.gz")
    found = members(path)
    for text in (render_report(build_document(inputs)), found["report.md"].decode(), found["report.html"].decode()):
        assert "https://github.com/vllm-project/vllm/pull/41189" in text
