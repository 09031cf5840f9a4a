"""Which files of a repository are taken. Sizes are in MB; a leading minus marks a file to leave."""

import pytest

from imagesmith.config.model_sources import matching_names
from imagesmith.model.errors import InputError
from imagesmith.resolve.lockfile import LockedModel, ModelFile
from imagesmith.resolve.models.choose import default_files
from imagesmith.resolve.models.pinned import PinnedModel

LAYOUTS = {
    "many formats": """config.json vocab.txt -.gitattributes model.safetensors:548
        -pytorch_model.bin:548 -tf_model.h5:498 -flax_model.msgpack:498 -rust_model.ot:703
        -64-8bits.tflite:125 -onnx/config.json -onnx/decoder_model.onnx:654
        -coreml/fill-mask/float32_model.mlpackage/Data/com.apple.CoreML/weights/weight.bin:532""",
    "sentence-transformers": """modules.json config.json model.safetensors:90 -pytorch_model.bin:90
        1_Pooling/config.json 2_Dense/config.json 2_Dense/model.safetensors:2
        -2_Dense/pytorch_model.bin:2 -onnx/model.onnx:90 -onnx/model_qint8_arm64.onnx:23
        -openvino/openvino_model.bin:90 -openvino/openvino_model.xml""",
    "a module that has only a pickle": """modules.json config.json model.safetensors:1800
        -pytorch_model.bin:1800 2_Dense/config.json 2_Dense/pytorch_model.bin:2""",
    "only a pickle, with small heads": """config.json pytorch_model.bin:2270 colbert_linear.pt:2
        sentencepiece.bpe.model:5 -onnx/model.onnx:1 -onnx/model.onnx_data:2270""",
    "shards": """config.json tokenizer.model model.safetensors.index.json
        model-00001-of-00002.safetensors:9900 model-00002-of-00002.safetensors:4500
        -pytorch_model.bin.index.json -pytorch_model-00001-of-00002.bin:9900
        -pytorch_model-00002-of-00002.bin:5000 -consolidated.safetensors:14400
        -original/consolidated.00.pth:7200 -original/consolidated.01.pth:7200
        -original/params.json""",
    "shards in another precision": """config.json model.safetensors:3090 -pytorch_model.bin:3090
        -model.fp32-00001-of-00002.safetensors:4990 -model.fp32-00002-of-00002.safetensors:1180
        -model.safetensors.index.fp32.json -pytorch_model.bin.index.fp32.json""",
    "what training leaves": """adapter_config.json adapter_model.safetensors:40 -training_args.bin
        -optimizer.pt:80 -checkpoint-500/adapter_model.safetensors:40 -checkpoint-500/state.json""",
    "diffusers": """model_index.json scheduler/scheduler_config.json tokenizer/merges.txt
        -v1-5-pruned.safetensors:7700 -v1-5-pruned-emaonly.ckpt:4270 unet/config.json
        unet/diffusion_pytorch_model.safetensors:3440 -unet/diffusion_pytorch_model.bin:3440
        -unet/diffusion_pytorch_model.fp16.safetensors:1720
        -unet/diffusion_pytorch_model.non_ema.safetensors:3440 -unet/model.onnx:7
        -unet/model.onnx_data:3440 text_encoder/model.safetensors:492
        -text_encoder/model.fp16.safetensors:246 -text_encoder/pytorch_model.bin:492
        vae/diffusion_pytorch_model.bin:335 -vae/diffusion_pytorch_model.fp16.safetensors:167
        -vae_decoder/config.json -vae_decoder/model.onnx:198""",
    "ONNX with its conversions": """config.json onnx/model.onnx:326 -onnx/model_fp16.onnx:163
        -onnx/model_q4f16.onnx:155 -onnx/model_quantized.onnx:92 -onnx/model_uint8f16.onnx:114
        -onnx/model_bnb4.onnx:100 voices/af.bin:1 voices/af_bella.bin:1""",
    "ONNX in parts": """config.json onnx/encoder_model.onnx:33 -onnx/encoder_model_int8.onnx:10
        onnx/decoder_model_merged.onnx:119 -onnx/decoder_model_merged_quantized.onnx:31""",
    "one GGUF in shards": """README.md big-Q4_K_M-00001-of-00002.gguf:4000
        big-Q4_K_M-00002-of-00002.gguf:700 mmproj-big-f16.gguf:800""",
    "an encoder of twice the size": """config.json diffusion_pytorch_model.safetensors:5680
        models_t5_umt5-xxl-enc-bf16.pth:11400 VAE.pth:508""",
    "a small helper": "model.safetensors:900 -model.onnx:900 assets/vad.onnx:2 assets/filters.npz",
    "a name of its own": "config.json kokoro-v1_0.pth:327 voices/af.pt:1 voices/am.pt:1",
    "CTranslate2": "config.json model.bin:484 vocabulary.txt",
    "no weights": "tokenizer.json",
}
AMBIGUOUS = {
    "a-Q4_K_M.gguf": "README.md a-Q4_K_M.gguf:4000 a-Q8_0.gguf:7700",
    "a-IQ1_S.gguf": "a-IQ1_S.gguf:1500 a-BF16.gguf:16000",
    "a-fp16-*": "a.gguf:4000 a-fp16-00001-of-00002.gguf:4000 a-fp16-00002-of-00002.gguf:4000",
    "en/cori.onnx": "voices.json en/john.onnx:63 en/john.onnx.json en/cori.onnx:114",
    "onnx/model_q4.onnx": "config.json onnx/model_q4.onnx:100 onnx/model_fp16.onnx:300",
    "cuda/model.onnx*": "config.json cpu/model.onnx:27 cuda/model.onnx cuda/model.onnx.data:20",
    "yolo11x.pt": "README.md yolo11m.pt:40 yolo11x.pt:110",
    "ggml-base.bin": "ggml-base.bin:148 ggml-small.bin:488",
    "large/model.safetensors": "base/model.safetensors:400 large/model.safetensors:1300",
}


def sizes_in(layout):
    sizes = {}
    for word in layout.split():
        name, _, megabytes = word.removeprefix("-").partition(":")
        sizes[name] = int(megabytes or 0) * 10**6 + 100
    return sizes


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_one_form_of_the_weights_is_taken(layout):
    wanted = [word.partition(":")[0] for word in layout.split() if not word.startswith("-")]
    assert default_files(sizes_in(layout), "hf://a/b") == sorted(wanted)


@pytest.mark.parametrize(("choice", "layout"), AMBIGUOUS.items(), ids=AMBIGUOUS)
def test_several_models_are_refused_with_globs_that_work(choice, layout):
    with pytest.raises(InputError) as caught:
        default_files(sizes_in(layout), "hf://a/b")
    finding = caught.value.finding
    assert finding.code == "model-ambiguous" and f" {choice} (" in finding.message
    assert 0 < len(matching_names(sizes_in(layout), [choice], "hf://a/b")) < len(sizes_in(layout))


def layer_sizes(*gigabytes):
    files = []
    for number, size in enumerate(gigabytes):
        files.append(ModelFile(name=f"{number:03}", sha256="0" * 64, size=int(size * 10**9)))
    layers = PinnedModel("/m", LockedModel(files=files)).layers()
    assert [file for layer in layers for file in layer.files] == files
    return [round(layer.size / 10**9) for layer in layers]


def test_only_a_very_large_model_has_several_layers():
    assert layer_sizes(0.001, 3, 4, 0.001) == [7]
    assert layer_sizes(0.001, 40, 0.001) == [40]
    assert layer_sizes(0.001, 5, 5, 5, 1, 0.001) == [5, 5, 6]
    assert len(layer_sizes(*[4.3] * 163)) == 17
