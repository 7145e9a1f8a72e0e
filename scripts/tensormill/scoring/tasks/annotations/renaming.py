"""The truth's classes in the model's words. Those that get one name become one class."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tensormill.core.phrases import examples, printable
from tensormill.scoring.class_names import Names, folded, pair_by_name, tidy
from tensormill.scoring.lazy import np
from tensormill.scoring.tasks.annotations.objects import Annotations


def renamed_as_given(truth: Annotations, renames: Mapping[str, str]) -> Annotations:
    """The keys are the truth's names, or in YOLO's format also its numbers."""
    old_names = dict(enumerate(map(tidy, renames)))
    pairs = pair_by_name(old_names, truth.real_categories)
    ids = {str(key): key for key in truth.categories} if truth.form == "yolo" else {}
    new_names = {}
    unknown = []
    for position, new_name in enumerate(renames.values()):
        key = pairs.get(position, ids.get(old_names[position]))
        if key is None:
            unknown.append(old_names[position])
        else:
            new_names[key] = tidy(new_name)
    if unknown:
        note = f"`rename_classes` has {printable(examples(unknown))}, which the truth lacks"
        truth = replace(truth, notes=[*truth.notes, note])
    if not truth.has_names and new_names:
        truth = replace(truth, has_names=True, is_open=False)
    return renamed(truth, new_names)


def second_spellings(truth: Annotations, model_names: Iterable[str]) -> Names:
    """The model's name for each class that the truth spells in several ways, and it in one."""
    spellings = set(model_names)
    in_model = Counter(map(folded, spellings))
    spelling_of = {folded(name): name for name in spellings}
    in_truth = Counter(map(folded, set(truth.real_categories.values())))
    return {
        key: spelling_of[folded(name)]
        for key, name in truth.real_categories.items()
        if in_truth[folded(name)] > 1 and in_model[folded(name)] == 1 and name not in spellings
    }


def renamed(truth: Annotations, new_names: Names) -> Annotations:
    """A class joins one that has its new name already, and so takes that one's id."""
    id_of = {name: key for key, name in truth.real_categories.items() if key not in new_names}
    new_ids = {key: id_of.setdefault(name, key) for key, name in sorted(new_names.items())}
    categories = {
        key: new_names.get(key, name)
        for key, name in truth.categories.items()
        if new_ids.get(key, key) == key
    }
    images = {}
    for index, objects in truth.images.items():
        ids = [new_ids.get(key, key) for key in objects.categories.tolist()]
        images[index] = objects._replace(categories=np.array(ids, np.int64))
    return replace(truth, categories=categories, images=images)
