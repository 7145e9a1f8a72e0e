"""Tasks measure what a head has decoded against the truth. A new one is added to `TASKS`."""

from collections.abc import Mapping
from typing import Any

from tensormill.scoring.tasks import answers
from tensormill.scoring.tasks.answering import Answering
from tensormill.scoring.tasks.base import Task
from tensormill.scoring.tasks.classification import Classification
from tensormill.scoring.tasks.custom import Custom
from tensormill.scoring.tasks.detection import Detection
from tensormill.scoring.tasks.generation import Generation
from tensormill.scoring.tasks.keypoints import Keypoints, PoseAnswers
from tensormill.scoring.tasks.language_model import LanguageModel
from tensormill.scoring.tasks.ranking import Ranking
from tensormill.scoring.tasks.restoration import Restoration
from tensormill.scoring.tasks.retrieval import Retrieval
from tensormill.scoring.tasks.segmentation import Segmentation
from tensormill.scoring.tasks.similarity import Similarity
from tensormill.scoring.tasks.tagging import Tagging
from tensormill.scoring.tasks.tensors import Tensors
from tensormill.scoring.tasks.text_detection import OutlineAnswers, TextDetection
from tensormill.scoring.tasks.text_pairs import PairAnswers
from tensormill.scoring.tasks.transcription import Transcription
from tensormill.scoring.tasks.verification import SpeakerVerification, Verification

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        Classification,
        Detection,
        TextDetection,
        Keypoints,
        Segmentation,
        Restoration,
        Transcription,
        Generation,
        Answering,
        Tagging,
        LanguageModel,
        Similarity,
        Ranking,
        Retrieval,
        Verification,
        Tensors,
        Custom,
    )
}
# What shows a task's answers where a score has no truth.
WITHOUT_TRUTH: dict[type[Task], type[answers.Answers]] = {
    Detection: answers.BoxAnswers,
    TextDetection: OutlineAnswers,
    Keypoints: PoseAnswers,
    Segmentation: answers.MapAnswers,
    Restoration: answers.ImageAnswers,
    Transcription: answers.TextAnswers,
    Generation: answers.TextAnswers,
    Answering: answers.SpanAnswers,
    Tagging: answers.TagAnswers,
    Similarity: PairAnswers,
    Ranking: PairAnswers,
    Verification: answers.VectorAnswers,
    SpeakerVerification: answers.VectorAnswers,
}


def task_of(score: Mapping[str, Any]) -> type[Task]:
    """Of a score.json. The first release wrote no `task`, as it had only one."""
    return TASKS[score.get("task", Classification.name)].as_scored(score)
