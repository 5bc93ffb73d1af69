"""Loads converted folders of several models in diffusers, sentence-transformers and peft.

The models are tiny and random. Each output must hold exactly the weights that PyTorch's own cast
gives, and must run.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from common import BINARY, convert, tiny_model


def assert_cast(got: Any, original: Any, dtype: torch.dtype) -> None:
    found, wanted = got.state_dict(), original.state_dict()
    assert wanted and found.keys() == wanted.keys()
    for name, value in wanted.items():
        assert torch.equal(found[name].float(), value.to(dtype).float()), name


def assert_refused(source: Path, to: str) -> None:
    command = [BINARY, "convert", str(source), f"{source}-refused", "--to", to]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "cannot quantize" in done.stderr, done.stderr


def tokenizer() -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(["_", "a", "red", "cat"])}, "_"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    fast: Any = PreTrainedTokenizerFast
    return fast(tokenizer_object=words, pad_token="_", model_max_length=8)


def tiny_pipeline(seed: int) -> Any:
    import diffusers
    import transformers

    d: Any = diffusers
    t: Any = transformers
    torch.manual_seed(seed)
    unet = d.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
    )
    text = t.CLIPTextConfig(
        vocab_size=4, hidden_size=32, intermediate_size=32, num_hidden_layers=1, eos_token_id=2
    )
    scheduler = d.DDIMScheduler(steps_offset=1, clip_sample=False)
    vae = d.AutoencoderKL(block_out_channels=(32,))
    encoder = t.CLIPTextModel(text)
    return d.StableDiffusionPipeline(vae, encoder, tokenizer(), unet, scheduler, None, None)


def check_diffusers(folder: Path) -> None:
    source, output = folder / "pipeline", folder / "pipeline-out"
    plain, variant = tiny_pipeline(0), tiny_pipeline(1)
    plain.save_pretrained(source)
    variant.save_pretrained(source, variant="ema", max_shard_size="200KB")
    for original, options in [(plain, []), (variant, ["--variant", "ema"])]:
        convert(source, output, "bf16", *options)
        loaded = type(plain).from_pretrained(output)
        for part in ["unet", "vae", "text_encoder"]:
            assert_cast(getattr(loaded, part), getattr(original, part), torch.bfloat16)
        image = loaded("a red cat", num_inference_steps=2, output_type="pt").images
        assert image.isfinite().all()
        narrow = type(plain).from_pretrained(output, dtype=torch.bfloat16)
        assert narrow.unet.dtype == narrow.text_encoder.dtype == torch.bfloat16
        print("ok diffusers: bf16", *options)
    assert_refused(source, "fp8-row")
    print("ok diffusers: fp8-row is refused")


def check_sentence_transformers(folder: Path) -> None:
    import sentence_transformers
    from sentence_transformers import models  # type: ignore[attr-defined,unused-ignore]

    load: Any = sentence_transformers.SentenceTransformer
    base, source, output, quantized = (folder / n for n in ["base", "st", "st-out", "st-fp8"])
    tiny_model("qwen3").model.float().save_pretrained(base)
    tokenizer().save_pretrained(base)
    layers = [models.Pooling(256), models.Dense(256, 64), models.Dense(64, 32), models.Normalize()]
    original = load(modules=[models.Transformer(str(base)), *layers], device="cpu")
    original.save(str(source), create_model_card=False)
    (source / "3_Dense" / "model.safetensors").unlink()
    torch.save(original[3].state_dict(), source / "3_Dense" / "pytorch_model.bin")

    def embed(path: Path) -> Any:
        return load(str(path), device="cpu").encode("a red cat", convert_to_tensor=True).float()

    convert(source, output, "bf16")
    loaded = load(str(output), device="cpu")
    for module in [0, 2]:
        assert_cast(loaded[module], original[module], torch.bfloat16)
    similarity = float(embed(output) @ embed(source))
    assert similarity > 0.99, similarity
    print(f"ok sentence-transformers: bf16, cosine {similarity:.4f} with the original")
    assert_refused(output, "fp8-row")
    convert(output, quantized, "fp8-row", "--for", "transformers")
    try:
        embed(quantized)
    except RuntimeError as error:
        assert "Float8" in str(error), error
    else:
        raise AssertionError("sentence-transformers runs fp8-row, so it need not be refused")
    print("ok sentence-transformers: fp8-row is refused, and would fail there")


def check_peft(folder: Path) -> None:
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModelForCausalLM

    source, output, twin = (folder / name for name in ["lora", "lora-out", "lora-twin"])
    base = tiny_model("llama")
    base.save_pretrained(source)
    tokens = torch.arange(16)[None]
    bare = base(tokens).logits.float()
    config = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    tuned = get_peft_model(base, config)
    tuned.save_pretrained(str(source))
    tuned.save_pretrained(str(source / "second"))
    wanted = tuned(tokens).logits.float()

    def logits(path: Path, adapter: str) -> Any:
        # With its config out of the way, transformers leaves the adapter to peft.
        hidden = (path / "adapter_config.json").rename(folder / "adapter_config.json")
        model = AutoModelForCausalLM.from_pretrained(path)
        hidden.rename(path / "adapter_config.json")
        return PeftModel.from_pretrained(model, path / adapter)(tokens).logits.float()

    for to in ["f32", "fp8-row"]:
        convert(source, output, to)
        convert(output, twin, "bf16")
        for path, adapter in [(output, ""), (output, "second"), (twin, "")]:
            error = float((logits(path, adapter) - wanted).norm() / (bare - wanted).norm())
            assert error < 0.25, (to, adapter, error)
        print(f"ok peft: {to}, with an error of {error:.1%} of the adapter's effect")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        for check in [check_diffusers, check_sentence_transformers, check_peft]:
            check(Path(temporary))
