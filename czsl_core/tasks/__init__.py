"""The three tasks. One is chosen when training starts, and is stored with the model.

A task owns its vocabulary, the terms of its score, its folds, its calibration and its metrics.
Other code calls the task, and never asks which one it is.
"""

from czsl_core.data.dataset import Dataset
from czsl_core.methods.settings import Settings
from czsl_core.models.model import Model
from czsl_core.models.record import TaskName
from czsl_core.tasks.base import Task
from czsl_core.tasks.fields import Fields
from czsl_core.tasks.general import General
from czsl_core.tasks.pairs import Pairs

_TASKS: dict[TaskName, Task] = {task.name: task for task in (Pairs(), Fields(), General())}


def choose_task(dataset: Dataset, settings: Settings) -> Task:
    if settings.vocabulary == "broad":
        return _TASKS["general"]
    return _TASKS["fields" if dataset.is_catalogue else "pairs"]


def task_of(model: Model) -> Task:
    return _TASKS[model.record.task]
