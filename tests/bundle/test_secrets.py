"""Secrets in included text and in variables. Every one is invented."""

import base64
import random
import string

import pytest
from bundle.captures import attached, members
from stage import core
from toolchain import hangscope

from hangscope._read.files import open_snapshot
from hangscope._report.bundle import write_bundle
from hangscope._report.redact_text import Redactor

NAMED = [
    "Authorization: Token @@",
    "Proxy-Authorization: Digest username=a, response=@@",
    "Cookie: theme=dark; sid=@@",
    "password:   @@",
    "password: two words @@",
    "db_password  =  @@",
    "DB_PWD=@@",
    "export VLLM_LICENSE='a @@'",
    'declare -x MY_THING="@@"',
    "Server=db;Uid=me;Pwd=@@;",
    '{"cfg": "{\\"password\\": \\"@@\\"}"}',
    '{"password":"a\\"b @@"}',
    "{'accessKey': b'@@'}",
    "os.environ['HF_TOKEN'] = '@@'",
    ":secret => '@@'",
    "args: ['--api-key', '@@']",
    '[\n  "--hf-token",\n  "@@"\n]',
    "serve --api-key @@ --port 80",
    "java -Ddb.pass=@@ -token  @@",
    "- name: DB_PASSWORD\n  value: @@",
    '{"name":"API_TOKEN","value":"@@"}',
    "client_secret: |\n  first\n  @@\nnext: 1",
    "<password>@@</password>",
    "| api_key | @@ |",
    "GET /a?x=1&sig=@@ HTTP/1.1",
    "next=%2Fa%3Ftoken%3D@@",
    "postgres://me:@@@db/x",
    "me:@@@db.example:5432",
    "curl -s -u me:@@ example",
    "mysql -u root -p@@ db",
    "docker login -u me -p @@",
    "\x1b[1mpassword\x1b[0m=\x1b[32m@@\x1b[0m",
    "-----BEGIN PRIVATE KEY-----\\nMIIE\\n@@\\n-----END PRIVATE KEY-----",
    "[r0] -----BEGIN RSA PRIVATE KEY-----\n[r0] @@\n[r0] -----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("form", NAMED)
def test_a_secret_with_a_name_is_removed_even_if_it_is_a_plain_word(form):
    text = Redactor().free_text(f"before\n{form.replace('@@', 'swordfish')}\nafter")
    assert "swordfish" not in text and text.startswith("before\n") and text.endswith("\nafter")


@pytest.mark.parametrize(
    "form",
    [
        "\x1b[32mhf_@@aaaaaaaaaaaaaaaaaaaaaaa\x1b[0m",
        "[32mhf_@@aaaaaaaaaaaaaaaaaaaaaaa",
        "line\\nghp_@@aaaaaaaaaaaaaaaaaaaaaaa",
        "machine a login me password @@",
        "the token is @@.",
        "wandb login @@",
        "Password for user bob: @@",
        "user=bob pass=@@",
        "auth=Basic('bob', '@@')",
        '<entry key="password" value="@@"/>',
        "@@ was refused\npassword=@@",
    ],
)
def test_a_secret_in_prose_is_removed(form):
    assert "hunter22" not in Redactor().free_text(form.replace("@@", "hunter22"))


def test_nearly_all_random_keys_with_no_name_are_removed():
    chance = random.Random(1)
    keys = [chance.randbytes(size).hex() for size in (16, 20) * 100]
    keys += [encode(chance.randbytes(30)).decode() for encode in (base64.b64encode, base64.urlsafe_b64encode) * 100]
    keys += ["".join(chance.choices(string.ascii_letters + string.digits, k=size)) for size in (20, 32) * 100]
    kept = [key for key in keys if Redactor().free_text(f"using {key} now") != "using <withheld> now"]
    assert len(kept) <= len(keys) // 100


@pytest.mark.parametrize(
    "text",
    [
        "_ZN7cutlass6KernelINS_4gemm6kernel4GemmILi128ELi64EEEEEvNT_6ParamsE ncclDevKernel_AllReduce_Sum_f32_RING_LL",
        "sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1 KernelTmaWarpSpecializedPingpong",
        "segfault at 0 ip 00007ffd11112228 sp 0x00007ffd11112228 GPCCLIENT_T1_5 ACCESS_TYPE_VIRT_WRITE",
        "WorkNCCL(SeqNum=12, OpType=ALLREDUCE, Timeout(ms)=600000) NCCL_DEBUG=INFO NCCL_BUFFSIZE=4194304",
        'File "/usr/lib/python3/dist-packages/torch/distributed/distributed_c10d.py", line 2810, in all_reduce',
        "KeyError: 'lm_head'; forward pass: 3 ms; 512 tokens: done; invalid token in it; hf_hub_download_to_cache",
    ],
)
def test_what_a_vendor_needs_from_a_log_is_kept(text):
    assert Redactor().free_text(text) == text


def test_an_included_log_loses_its_secrets_and_the_user_is_told_to_read_it(tmp_path):
    (log := tmp_path / "job.log").write_text("\n".join(form.replace("@@", "swordfish") for form in NAMED))
    result = hangscope("bundle", core("tensorrt", 89), "--include", log, "-o", path := tmp_path / "hang.tar.gz")
    assert "read it before you send it" in result.stderr
    assert not any(b"swordfish" in data for data in members(path).values())


def test_a_variable_keeps_its_value_only_if_that_is_known_to_be_harmless(tmp_path):
    harmless = {"NCCL_DEBUG": "INFO", "NCCL_IB_HCA": "^mlx5_0:1", "NCCL_BUFFSIZE": "4194304", "VLLM_ANY_FLAG": "1"}
    harmless |= {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "LD_PRELOAD": "/opt/libnccl.so.2"}
    others = {"VLLM_DB_PWD": "42", "VLLM_LICENSE": "plain", "VLLM_ACCOUNT": "739184", "NCCL_BUFFSIZE_NOTE": "acme"}
    others |= {"TORCH_NCCL_TIMEOUT": "swordfish", "VLLM_VERSION": "internal"}
    snapshot = attached("tensorrt", 89)
    snapshot.evidence["environment"] = {"value": harmless | others}
    write_bundle([("capture", snapshot)], path := tmp_path / "hang.tar.gz")
    assert open_snapshot(path).evidence["environment"]["value"] == harmless | dict.fromkeys(others, "<withheld>")
