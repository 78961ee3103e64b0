"""Saving and resuming: by hand, with the helper, and through torch's own machinery."""

import itertools
import json
import re
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import DistPrepError, encode
from dist_prep.loader import Checkpoints
from tests.cluster.test_communicators import torchrun
from tests.helpers import MISTRAL, ROOT, T5, names, on_ranks, sh
from tests.loading import Numbered, loader, ranks, rows, take


def firsts(found):
    return [inputs[0] for inputs, _, _ in found.values()]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(0, 9)), max_size=5))
def test_any_chain_of_saves_into_later_epochs(legs):
    options = {"sources": {"a": Numbered(7), "b": Numbered(5, first=7)}, "seq_len": 3}
    found, state = {}, loader(**options).state_dict()
    for world, batch_size, steps in legs:
        loaders = ranks(world, batch_size=batch_size, **options)
        for each in loaders:
            each.load_state_dict(state)  # one rank's is enough
        found |= take(loaders, world * batch_size * steps)
        state = loaders[-1].state_dict()
    assert found == take([loader(batch_size=1, **options)], len(found))


def test_loading_moves_a_live_iterator(sources):
    each = loader(sources["mix"], num_workers=1)
    batches = iter(each)
    next(batches)
    state, wanted = each.state_dict(), rows(itertools.islice(batches, 9))
    each.load_state_dict(state)
    assert rows(itertools.islice(batches, 9)) == wanted


def test_new_weights_and_sources_repeat_and_skip_nothing(sources):
    parts = {"a": Numbered(500), "b": Numbered(500, first=500), "c": Numbered(500, first=1000)}
    seen, state, found = [], None, {}
    for weights in [
        {"a": 1, "b": 1},
        {"b": 5, "a": 1},
        {"a": 0, "b": 1, "c": 1},
        {"a": 3, "b": 1, "c": 1},
    ]:
        each = loader({name: parts[name] for name in weights}, weights=weights, packing="pad")
        if state:
            each.load_state_dict(state)
        found |= (leg := take([each], 210))
        assert {"abc"[first // 500] for first in firsts(leg)} == {n for n in weights if weights[n]}
        seen, state = seen + firsts(leg), each.state_dict()
    for number, (name, part) in enumerate(parts.items()):
        mine = [first for first in seen if first // 500 == number]
        assert mine == firsts(take([loader({name: part}, packing="pad", batch_size=1)], len(mine)))
    for sample in (0, 300, 500):  # earlier phases are remembered
        assert each.locate(sample).spans[0].document == found[sample][0][0] % 500
    grown = loader(parts | {"text": sources["jsonl"]}, packing="pad")
    grown.load_state_dict(state)
    assert min(take([grown], 60)) == 840 and grown.progress()["text"]["rows"] > 0


def test_what_must_not_change_is_refused_by_name(sources, tmp_path):
    for name, options in [("less", {"count": 99}), ("t5", {"tokenizer": T5})]:
        encode(sources["jsonl"], tmp_path / name, **{"tokenizer": MISTRAL, **options})
    state = loader({"web": sources["ours"]}).state_dict()
    for source, options, words in [
        (sources["ours"], {"seed": 1}, "seed 0, but this loader has 1"),
        (sources["ours"], {"seq_len": 8}, "seq_len 32"),
        (sources["ours"], {"packing": "pad"}, "packing 'concat'"),
        (sources["ours"], {"min_length": 9}, "the dataset 'web'"),
        (tmp_path / "less", {}, "the dataset 'web'"),
        (tmp_path / "t5", {"tokenizer": None}, "the tokenizer"),
        (tmp_path / "t5", {}, "made with another tokenizer"),
    ]:
        with pytest.raises(DistPrepError, match=words):
            loader({"web": source}, **options).load_state_dict(state)
    with pytest.raises(DistPrepError, match=r"the source 'web'.*weight 0"):
        loader({"other": sources["ours"]}).load_state_dict(state)
    for path in sources["root"].glob("ours.*"):
        shutil.copy(path, tmp_path)
    loader({"web": tmp_path / "ours"}).load_state_dict(state)  # moving it is fine


def test_lanes_need_every_ranks_state_from_one_step(sources):
    old, new = ranks(2, sources["jsonl"]), loader(sources["jsonl"])
    with pytest.raises(DistPrepError, match=r"lacks lane 1.*every rank's state"):
        new.load_state_dict(old[0].state_dict())
    take(old[:1], 6)
    with pytest.raises(DistPrepError, match="after the same step"):
        new.load_state_dict([each.state_dict() for each in old])


def test_a_far_sample_has_a_small_state(sources):
    both = {"a": sources["ours"], "b": sources["pair"]}
    far, resumed = loader(both), loader(both)
    far.seek(10**12)
    resumed.load_state_dict(far.state_dict())
    assert take([resumed], 9) == take([far], 9) and len(json.dumps(far.state_dict())) < 1000


@given(st.data())
def test_damaged_or_newer_states_get_a_clear_error(data):
    each = loader({"a": Numbered(50), "b": Numbered(50)})
    text = each.state_dict()["loader"]
    with pytest.raises(DistPrepError, match="version 3 is newer"):
        each.load_state_dict({"loader": text.replace('"version": 2', '"version": 3')})
    at, char = data.draw(st.integers(0, len(text) - 1)), data.draw(st.sampled_from('"09-.a{[ '))
    try:
        each.load_state_dict({"loader": text[:at] + char + text[at + 1 :]})
    except DistPrepError:
        return
    assert len(take([each], 3)) == 3


@pytest.mark.parametrize("kind", ["ours", "mix"])
def test_the_helper_resumes_from_the_latest_complete_save(sources, tmp_path, kind):
    wanted = take([loader(sources[kind])], 90)
    for steps, each in zip((11, 9), ranks(2, sources[kind]), strict=True):  # rank 1 dies earlier
        list(itertools.islice(Checkpoints(each, tmp_path, every=2, keep=2, step=0), steps))
    resumed = [Checkpoints(each, tmp_path, every=2, keep=2) for each in ranks(3, sources[kind])]
    assert {batches.step for batches in resumed} == {8}
    for batches in reversed(resumed):
        assert rows(itertools.islice(batches, 3)).items() <= wanted.items()
    assert names(tmp_path) == ["step-00000008-on-2", "step-00000010-on-2", "step-00000010-on-3"]


def test_under_torchdatas_stateful_dataloader(sources):
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    old, new = (
        StatefulDataLoader(loader(sources["mix"], tensors="torch"), batch_size=None) for _ in "ab"
    )
    batches = iter(old)
    next(batches)
    new.load_state_dict(old.state_dict())
    assert rows(itertools.islice(new, 5)) == rows(itertools.islice(batches, 5))
    with pytest.raises(DistPrepError, match="inside a DataLoader's workers"):
        next(iter(DataLoader(loader(sources["ours"]), batch_size=None, num_workers=1, timeout=60)))


def through_dcp(comm, sources, folder):
    import torch.distributed.checkpoint as dcp

    each = loader(sources, tensors="torch", batch_size=2)  # its rank comes from torch.distributed
    found = take([each], 36)
    dcp.save({"data": each}, checkpoint_id=folder)
    return found


@pytest.mark.slow
def test_rescaling_through_torch_distributed_checkpoint(sources, tmp_path):
    import torch.distributed.checkpoint as dcp

    first, second = on_ranks(2, through_dcp, sources["mix"], tmp_path / "c", launch=torchrun(2))
    resumed = ranks(3, sources["mix"])
    for each in resumed:
        dcp.load({"data": each}, checkpoint_id=tmp_path / "c", no_dist=True)
    found = first | second | take(resumed, 36)
    assert found == take([loader(sources["mix"])], 72)


@pytest.mark.slow
def test_the_examples_losses_match_across_a_rescale(sources, tmp_path):
    alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}

    def train(launch, folder, steps):
        script = [
            sys.executable,
            ROOT / "examples" / "train.py",
            sources["ours"],
            tmp_path / folder,
        ]
        return list(
            map(float, re.findall(r"loss (\S+)", sh(*launch, *script, steps, env=alone).stdout))
        )

    rescaled = train(torchrun(2), "a", 4) + train(torchrun(3), "a", 8)
    assert rescaled == pytest.approx(train([], "b", 8), rel=1e-4)
    assert len(rescaled) == 8 and rescaled[-1] < rescaled[0]


def test_a_rollback_retires_later_saves(tmp_path):
    for step, steps in [(None, 35), (10, 15)]:
        list(
            itertools.islice(
                Checkpoints(loader(Numbered(99)), tmp_path, every=10, step=step), steps
            )
        )
    assert Checkpoints(loader(Numbered(99)), tmp_path, every=10).step == 20


def test_a_finite_pass_repeats_whole_and_keeps_its_mix():
    each = loader({"a": Numbered(9)}, packing="pad", epochs=1)
    assert [len(list(itertools.islice(each, len(each)))) for _ in range(3)] == [3, 3, 3]
    with pytest.raises(DistPrepError, match="a finite pass would repeat or skip"):
        loader({"a": Numbered(9), "b": Numbered(9)}, packing="pad", epochs=1).load_state_dict(
            each.state_dict()
        )
