"""Runs a trainer's whole preparation, in its own interpreter: `python whole_preparation.py TRAINER [CONFIG]`.

With a config it prepares that and exits, for the benchmark. Without, each line of input names a working folder and
a config, and is answered with a line that holds the prepared rows.
"""

import copy
import gc
import json
import os
import sys
import traceback
from unittest import mock

import yaml


def llamafactory(path):
    from llamafactory.data import TEMPLATES, get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams import get_train_args
    from llamafactory.model import load_tokenizer

    sys.argv[1:] = path if isinstance(path, list) else [path]  # A list is what follows `llamafactory-cli train`.
    model, data, training, tuning, _ = get_train_args()
    loaded = load_tokenizer(model)
    # It edits its registered template in place, which would reach the next config.
    with mock.patch.dict(TEMPLATES, {name: copy.copy(own) for name, own in TEMPLATES.items()}):
        template = get_template_and_fix_tokenizer(loaded["tokenizer"], data)
    prepared = get_dataset(template, model, data, training, "rm" if tuning.stage == "dpo" else tuning.stage, **loaded)
    evaluation = prepared.get("eval_dataset")
    if isinstance(evaluation, dict):
        evaluation = [row for part in evaluation.values() for row in part]
    return prepared["train_dataset"], evaluation


def axolotl(path):
    from axolotl.loaders import load_tokenizer
    from axolotl.utils.config import normalize_cfg_datasets, normalize_config, validate_config
    from axolotl.utils.data import prepare_datasets, prepare_preference_datasets, rl, sft, shared
    from axolotl.utils.dict import DictDefault

    with open(path) as stream:
        cfg = validate_config(DictDefault(yaml.safe_load(stream)))
    sys.path.append(os.getcwd())  # As for `python -m`, so that a dataset's type may name a file there.
    normalize_config(cfg)
    normalize_cfg_datasets(cfg)
    tokenizer = load_tokenizer(cfg)
    if cfg.dataset_num_proc == 1:
        # For a few rows, starting workers and saving a copy would take nearly all the time.
        cfg.dataset_num_proc = None
    save = shared.save_preprocessed_dataset if cfg.dataset_num_proc else lambda *_: None
    sft.save_preprocessed_dataset = rl.save_preprocessed_dataset = save
    if not cfg.rl:
        return prepare_datasets(cfg, tokenizer)[:2]
    dataset = prepare_preference_datasets(cfg, tokenizer)[0]
    if cfg.rl in ("orpo", "simpo", "grpo"):
        return _by_a_whole_trainer(dataset, tokenizer, cfg), None
    return _tokenized_by_trl(dataset, tokenizer, cfg.rl == "kto"), None


def _by_a_whole_trainer(dataset, tokenizer, cfg):
    """These tokenize while they are made, or while they train, so each is made around a tiny model."""
    from axolotl.core.trainers.trl import AxolotlCPOTrainer, AxolotlORPOTrainer
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import GRPOConfig, GRPOTrainer
    from trl.experimental import cpo, orpo

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    usual = {"output_dir": "run", "use_cpu": True, "bf16": False, "report_to": "none", "remove_unused_columns": False}
    data = {"train_dataset": dataset, "processing_class": tokenizer}
    if cfg.rl == "grpo":
        trainer = GRPOTrainer(model, lambda **_: [], GRPOConfig(**usual), **data)
        return [{"input_ids": ids, "labels": None} for ids in trainer._tokenize_prompts(list(dataset["prompt"]))[0]]
    kind, config = (AxolotlORPOTrainer, orpo.ORPOConfig) if cfg.rl == "orpo" else (AxolotlCPOTrainer, cpo.CPOConfig)
    return kind(model, config(max_length=cfg.sequence_len, **usual), **data).train_dataset


def _tokenized_by_trl(dataset, tokenizer, is_kto):
    from axolotl.core.trainers.dpo.trainer import AxolotlDPOTrainer
    from axolotl.core.trainers.trl import AxolotlKTOTrainer
    from trl import DPOConfig, KTOConfig

    trainer = object.__new__(AxolotlKTOTrainer if is_kto else AxolotlDPOTrainer)  # With no model.
    vars(trainer).update(_tokenizer=tokenizer, _is_vlm=False, calculate_KL=False)
    arguments = (KTOConfig if is_kto else DPOConfig)("run", use_cpu=True, bf16=False, report_to="none", max_length=None)
    return trainer._prepare_dataset(dataset, tokenizer, arguments, "eval")


def _without_cache_keys():
    """`datasets` names each result by pickling the tokenizer, which takes longer than preparing a few rows."""
    from datasets import arrow_dataset, fingerprint

    arrow_dataset.update_fingerprint = fingerprint.update_fingerprint = lambda *_: os.urandom(8).hex()


def serve(prepare):
    gc.disable()  # Each pass would walk all that torch and the trainer have imported.
    _without_cache_keys()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        folder, path = json.loads(line)
        os.chdir(folder)
        try:
            reply = {"splits": [list(split or ()) for split in prepare(path)]}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply, default=lambda tensor: tensor.tolist()), file=replies, flush=True)
        gc.collect()
        gc.freeze()


if __name__ == "__main__":
    os.environ.update(AXOLOTL_DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.update(HF_UPDATE_DOWNLOAD_COUNTS="0")
    chosen = {"llamafactory": llamafactory, "axolotl": axolotl}[sys.argv[1]]
    if sys.argv[2:]:
        os.environ.update(AXOLOTL_IS_PREPROCESS="1")  # It then stops before it checks the packing.
        print(len(chosen(sys.argv[2])[0]), "rows")
    else:
        serve(chosen)
