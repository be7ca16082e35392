"""A whole LoRA fine-tune beside a plain Trainer, peft and `generate` script.

Both load the model, test it, train with validation and a checkpoint each epoch, and test the best
checkpoint, on the same examples and tokens. arithlens also scores each digit, free-running and
teacher-forced, and draws its report.
"""

import argparse
import os
import tempfile
from typing import Any
from unittest import mock

import torch
from peft import LoraConfig, get_peft_model
from timing import describe_machine, race
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

import arithlens
from arithlens.datasets.problems import Operands
from arithlens.progress import silenced
from arithlens.studies.finetune.job import RuleJob
from arithlens.studies.finetune.settings import FinetuneSettings


@torch.inference_mode()
def accuracy(model: Any, tokenizer: Any, job: RuleJob, pairs: list[Operands]) -> float:
    problems, form = job.task.problems(pairs), job.task.format
    model.eval()
    right = 0
    for start in range(0, len(problems), 64):
        batch = problems[start : start + 64]
        inputs = tokenizer([form.prompt(p) for p in batch], return_tensors="pt").to(model.device)
        output = model.generate(
            **inputs,
            max_new_tokens=job.validation.new_tokens,
            do_sample=False,
            use_cache=True,
            pad_token_id=tokenizer.eos_token_id,
            eos_token_id=[tokenizer.eos_token_id, *tokenizer.encode("\n")],
        )
        texts = tokenizer.batch_decode(
            output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
        )
        right += sum(form.read(text) == p.answer for text, p in zip(texts, batch, strict=True))
    return right / len(problems)


def plain_script(job: RuleJob) -> float:
    """Returns the last epoch's training loss."""
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(job.model.source.location)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(job.model.source.location, dtype=torch.float32)
    accuracy(model.to(job.model.device), tokenizer, job, job.task.held_out.test)
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=64, lora_alpha=16, use_rslora=True, target_modules="all-linear"
    )
    model = get_peft_model(model, lora)
    rows = [
        {"input_ids": [*e.prompt, *e.answer], "labels": [-100] * len(e.prompt) + [*e.answer]}
        for e in job.examples()
    ]

    class DecodingTrainer(Trainer):
        def evaluate(self, *args: Any, **options: Any) -> dict[str, float]:
            metrics = {
                "eval_accuracy": accuracy(model, tokenizer, job, job.task.held_out.validation)
            }
            self.control = self.callback_handler.on_evaluate(
                self.args, self.state, self.control, metrics
            )
            return metrics

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=job.recipe.epochs,
            per_device_train_batch_size=32,
            learning_rate=1e-4,
            warmup_steps=5,
            weight_decay=0.01,
            seed=0,
            eval_strategy="epoch",
            save_strategy="epoch",
            logging_strategy="epoch",
            load_best_model_at_end=True,
            metric_for_best_model="accuracy",
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        trainer = DecodingTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), rows, rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    accuracy(model.merge_and_unload(), tokenizer, job, job.task.held_out.test)
    return [log["loss"] for log in trainer.state.log_history if "loss" in log][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-size", type=int, default=384)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    # The paper's proportions: validation and test are each an eighth of the training set.
    sizes = {"train_size": options.train_size, "test_size": options.train_size // 8}
    settings: dict[str, Any] = {"dtype": "float32", "epochs": options.epochs, **sizes}

    def ours(**changes: Any) -> float:
        with tempfile.TemporaryDirectory() as folder, silenced():
            metrics = arithlens.finetune(out=folder, **settings | changes).metrics
            return metrics[metrics.metric == "loss"].value.iloc[-1]

    job = RuleJob(FinetuneSettings(**settings))
    ours(train_size=8, test_size=2, epochs=1)
    seconds, losses = race(
        {
            "Plain script": lambda: plain_script(job),
            "arithlens": ours,
            "arithlens, same kernels": mock.patch.dict(os.environ, ARITHLENS_ONEDNN="0")(ours),
            "arithlens, spaced digits": lambda: ours(spacing="digits"),
        },
        options.rounds,
    )
    print(describe_machine())
    print("| Fine-tune | Time | Speed over the plain script | Last loss |\n|---|---|---|---|")
    for name, time in seconds.items():
        ratio = seconds["Plain script"] / time
        print(f"| {name} | {time:.0f} s | {ratio:.2f}× | {losses[name]:.4f} |")
    saving = seconds["arithlens, spaced digits"] / seconds["arithlens"]
    print(f"Leaving digits unspaced saves a further {saving:.2f}× over the paper's format.")


if __name__ == "__main__":
    main()
