"""Answers a question with SmolLM2-135M-Instruct, and prints each token as soon as it is chosen."""

import argparse
import sys
import time
from pathlib import Path

from decoder import Decoder
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import wootz

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def chat(question: str) -> str:
    """The text that the model was tuned to continue with its answer."""
    return f"{START}system\n{SYSTEM}{END}\n{START}user\n{question}{END}\n{START}assistant\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the ONNX file, or a library (.so) compiled from it")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer (default: 256)")
    parser.add_argument("--weights", choices=["f16", "bf16", "int8", "int4"], help="round the weights to this type")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    if arguments.model.suffix != ".so":
        model = wootz.compile(arguments.model, weights=arguments.weights, threads=arguments.threads)
    elif arguments.weights is None:
        model = wootz.load(arguments.model, threads=arguments.threads)
    else:
        parser.error("a library is already compiled, so --weights cannot apply")
    tokenizer = load_tokenizer()
    prompt = tokenizer.encode(chat(arguments.question)).ids

    # A character may take several tokens, so the stream holds text back until it is whole.
    stream, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    for token in Decoder(model, len(prompt) + arguments.tokens).greedy(prompt, arguments.tokens):
        times.append(time.perf_counter())
        if token == tokenizer.token_to_id(END):
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    rate = f", then {(len(times) - 2) / (times[-1] - times[1]):.0f} tokens/s" if len(times) > 2 else ""
    print(f"{len(prompt)} tokens of prompt in {(times[1] - times[0]) * 1e3:.0f} ms{rate}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, wootz.Error) as error:
        sys.exit(f"error: {error}")
