"""Gets the model to convert: loads a checkpoint with the head of a task, or copies the user's model."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from graph_builder.errors import ModelFileError, SignatureError, UnsupportedError, some_of, suggestion

FEATURES = "feature-extraction"
# Each task by its name on the Hub, with transformers' class for it.
_TASKS = {
    "text-generation": "AutoModelForCausalLM",
    FEATURES: "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "image-feature-extraction": "AutoModel",
    "image-classification": "AutoModelForImageClassification",
    "object-detection": "AutoModelForObjectDetection",
    "semantic-segmentation": "AutoModelForSemanticSegmentation",
    "depth-estimation": "AutoModelForDepthEstimation",
}


def prepared(source: Any, task: str | None) -> Any:
    """A model of our own, in evaluation mode."""
    if task is not None and (not isinstance(task, str) or task not in _TASKS):
        hint = suggestion(str(task), _TASKS) or f" The tasks are {', '.join(_TASKS)}."
        raise SignatureError(f"the task {task!r:.60} is not supported.{hint}")
    if isinstance(source, (str, os.PathLike)):
        return _loaded(os.fspath(source), task)
    if not isinstance(source, transformers.PreTrainedModel):
        raise SignatureError(f"this takes a model of transformers, its name or its folder, not {source!r:.60}.")
    if task is not None and _TASKS[task] == "AutoModel":
        source = source.base_model
    elif task is not None and not isinstance(source, _class_for(source.config, task)):
        raise SignatureError(f"a {type(source).__name__} has no head for {task!r}. Load it with {_TASKS[task]}.")
    # A run may write to buffers and attributes, so the copy shares only the weights.
    model = copy.deepcopy(source, {id(each): each for each in source.parameters()}).eval()
    if model.config._attn_implementation not in ("sdpa", "eager"):  # the others call kernels that cannot be captured
        model.set_attn_implementation("sdpa" if model._supports_sdpa else "eager")
    return model


def _class_for(config: Any, task: str | None) -> Any:
    """The class with the task's head, or without a task the one that the model was saved from."""
    if task is None:
        saved = getattr(transformers, (config.architectures or [""])[0], None)
        return saved or _class_for(config, FEATURES)
    classes = getattr(transformers, _TASKS[task])._model_mapping
    if type(config) not in classes:
        raise UnsupportedError(f"transformers has no {config.model_type!r} model for {task!r}.")
    found = classes[type(config)]
    return found[0] if isinstance(found, tuple) else found


def _loaded(name: str, task: str | None) -> Any:
    is_path = os.path.exists(name) or os.path.isabs(name) or name.startswith(".")
    if is_path and not os.path.isfile(os.path.join(name, "config.json")):
        raise ModelFileError(f"{name!r} is no folder with a config.json.")
    with reading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(config, "quantization_config", None):
        raise UnsupportedError(f"{name!r} is quantized. Convert the model in floats, and quantize the result.")
    kind = _class_for(config, task)
    with reading(name):
        model, found = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    # transformers fills what is missing with random numbers. A base model can do without its pooler.
    missing = sorted(found["missing_keys"])
    if missing and all(each.startswith("pooler.") for each in missing):
        model.pooler = None
    elif missing:
        raise ModelFileError(
            f"{name!r} was not trained as a {kind.__name__}: it has no weights for {some_of(missing)}."
        )
    return model.eval()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns whatever it raises into one of our errors."""
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        said = " ".join(str(error).split())
        reason = "it needs code of its own, which is never run here." if "trust_remote_code" in said else said
        raise ModelFileError(f"cannot load {name!r} from a folder or from the Hugging Face Hub: {reason}") from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
