"""Each library's checks, against that library's arithmetic written again for the CPU."""

import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace as Module

import pytest

from imagesmith.suite.compare import WrongValue
from tests.suite.checks import library_checks
from tests.suite.cpu_devices import CpuTorch

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


def stand_ins(torch, spoil):
    """Returns modules by name. Each result goes through `spoil`."""
    functional = torch.nn.functional

    def nms(boxes, scores, most):
        kept = []
        for index in scores.argsort(descending=True).tolist():
            sides = (10 - (boxes[kept, :2] - boxes[index, :2]).abs()).clamp(min=0).prod(1)
            kept += [] if (sides / (200 - sides) > most).any() else [index]
        return spoil(torch.tensor(kept))

    def roi_align(image, boxes, size, sampling_ratio):
        _, left, top, right, bottom = boxes[0].tolist()
        middles = (torch.arange(size) + 0.5) / size
        xs, ys = left + middles * (right - left), top + middles * (bottom - top)
        assert not (xs % 1).any() and not (ys % 1).any()  # so nothing is interpolated
        return spoil(image[:, :, ys.long()][..., xs.long()])

    def attention(query, key, value, causal=False):
        given = [each.transpose(-2, -3).float() for each in (query, key, value)]
        return spoil(
            functional.scaled_dot_product_attention(*given, is_causal=causal)
            .transpose(-2, -3)
            .half()
        )

    def quantize(values, blocksize, quant_type):
        blocks = values.view(-1, blocksize)
        scales = blocks.abs().amax(1)
        return (blocks / scales[:, None]).round(), Module(absmax=scales)

    def adam(weights, lr):
        return torch.optim.Adam(weights, float(spoil(torch.tensor(lr))))

    def generate(folder, tokens):
        weights = torch.load(io.BytesIO(Path(folder, "model.safetensors").read_bytes()))

        def of(name):
            return next(tensor.float() for key, tensor in weights.items() if name in key)

        state = of("embed_tokens")[tokens]
        normed = functional.rms_norm(state, (128,), of("input_layernorm"), 1e-6)
        heads = [(normed @ of(f"{name}_proj").T).view(-1, 2, 64) for name in "qkv"]
        state = state + attention(*heads, causal=True).reshape(-1, 128).float() @ of("o_proj").T
        return int((state[-1] @ of("lm_head").T).argmax())

    def engine(folder, **_):
        def answer(prompts, sampling, **_):
            tokens = list(prompts[0]["prompt_token_ids"])
            for _ in range(sampling["max_tokens"]):
                tokens.append(generate(folder, tokens))
            return [Module(outputs=[Module(token_ids=tokens[-sampling["max_tokens"] :])])]

        return Module(generate=answer)

    def lfilter(values, poles, zeros, clamp):
        return spoil(
            torch.tensor(pytest.importorskip("scipy.signal").lfilter(zeros, poles, values))
        )

    def train(settings, data, rounds):
        features, labels = torch.tensor(data[0]).flatten(), torch.tensor(data[1]).float()
        fits = [
            torch.where(
                features > cut, labels[features > cut].mean(), labels[features <= cut].mean()
            )
            for cut in range(9)
        ]
        best = min(fits, key=lambda fit: (fit - labels).square().sum())
        config = {"learner": {"generic_param": settings}}
        return Module(predict=lambda _: spoil(best), save_config=lambda: json.dumps(config))

    return {
        "torchvision.ops": Module(nms=nms, roi_align=roi_align),
        "torchaudio.functional": Module(
            lfilter=lfilter, forced_align=lambda scores, _: [spoil(scores.argmax(-1))]
        ),
        "bitsandbytes.cextension": Module(lib=Module(compiled_with_cuda=True)),
        "bitsandbytes.functional": Module(
            int8_linear_matmul=lambda a, b: spoil(a.int() @ b.int().T),
            quantize_4bit=quantize,
            dequantize_4bit=lambda codes, state: spoil(codes * state.absmax[:, None]),
        ),
        "flash_attn": Module(flash_attn_func=attention),
        "flashinfer": Module(single_decode_with_kv_cache=lambda q, k, v: attention(q[None], k, v)),
        "deepspeed.accelerator": Module(get_accelerator=lambda: Module(device_name=lambda: "cuda")),
        "deepspeed.git_version_info": Module(installed_ops={"fused_adam": True}),
        "deepspeed.ops.adam": Module(FusedAdam=adam),
        "xgboost": Module(
            build_info=lambda: {"USE_CUDA": True}, DMatrix=lambda *data: data, train=train
        ),
        "vllm": Module(LLM=engine, SamplingParams=dict),
        "vllm.platforms": Module(current_platform=Module(is_cuda=lambda: True)),
        "vllm._custom_ops": Module(
            rms_norm=lambda out, rows, weight, eps: out.copy_(
                spoil(functional.rms_norm(rows, (256,), weight, eps))
            )
        ),
        "safetensors.torch": Module(save_file=torch.save),
    }


# These hand the library a kernel or GPU memory, so only tests/gpu can run them.
ON_A_GPU_ALONE = ("triton.", "numba_cuda.", "onnxruntime.")


@pytest.mark.parametrize(
    "check",
    [c for c in library_checks() if not c.name.startswith(ON_A_GPU_ALONE)],
    ids=lambda c: c.name,
)
def test_it_passes_only_with_right_values(check, monkeypatch):
    device = CpuTorch()
    device.has_nvcc = lambda: True
    monkeypatch.setattr("os.environ", {})

    def run(spoil):
        for name, module in stand_ins(sys.modules["torch"], spoil).items():
            monkeypatch.setitem(sys.modules, name, module)
        check.body(device)

    run(lambda result: result)
    with pytest.raises(WrongValue):
        run(lambda result: result * 0)


def test_the_sweep_catches_a_fault_in_one_operator():
    """The CPU plays both sides. The table changes torch's settings, so it gets a process."""
    printed = subprocess.check_output([sys.executable, "-c", SWEEP], text=True)
    assert printed.split() == ["agrees", "WrongValue", "NotComparable", "NotComparable"]


SWEEP = """
from imagesmith.frameworks.torch import sweep
from tests.suite.cpu_devices import TorchDevice

device = TorchDevice()
device.place = "cpu"
checks = sweep.operators(device)
on_cpu = sweep._run_on_cpu
for name, factor in (("trace", 1), ("trace", 1.01), ("randn", 1), ("empty", 1)):
    sweep._run_on_cpu = lambda *given: on_cpu(*given) * factor
    try:
        checks[name](device)
        print("agrees")
    except Exception as error:
        print(type(error).__name__)
"""
