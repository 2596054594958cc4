"""Prompts, and maps from cross-attention."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.annotate.generating.pipelines import small_pipeline, tokenizer
from tide_annotate.diffusion.attention import LEVEL_WEIGHTS, binarise, recording
from tide_annotate.diffusion.checkpoint import Checkpoint
from tide_annotate.diffusion.painter import Painter
from tide_annotate.diffusion.prompts import make_prompts
from tide_schema import TideError

CPU = torch.device("cpu")


def draw(pipeline, text):
    return pipeline(text, num_inference_steps=2, generator=torch.Generator().manual_seed(0), output_type="np").images


def cross_attention(unet):
    return [layer for name, layer in unet.named_modules() if name.endswith("attn2")]


def test_each_concept_has_its_own_tokens():
    words = tokenizer()
    (prompt,) = make_prompts(words, "bear", ["ear", "tail fin", "tail", "t-bar"])
    assert prompt.text == "Generate a photo of a bear with its ear, tail fin, tail, and t-bar."
    ids = words(prompt.text).input_ids
    for concept, positions in prompt.tokens.items():
        assert [ids[at] for at in positions] == words(concept).input_ids[1:-1]
    every = [at for positions in prompt.tokens.values() for at in positions]
    assert every == sorted(set(every)) and every[0] > ids.index(words("its").input_ids[1])


def test_a_long_prompt_is_split_and_never_cut():
    words, concepts = tokenizer(), [f"lengthy part {n}" for n in range(12)]
    prompts = make_prompts(words, "dog", concepts)
    assert len(prompts) > 1 and [concept for prompt in prompts for concept in prompt.tokens] == concepts
    assert all(len(words(prompt.text).input_ids) <= 77 for prompt in prompts)
    with pytest.raises(TideError, match="longer than the 75 tokens"):
        make_prompts(words, "dog", ["ear", "x" * 80])


@torch.no_grad()
def test_the_record_equals_a_plain_computation_and_leaves_the_picture_alone():
    pipeline = small_pipeline()
    (prompt,) = make_prompts(pipeline.tokenizer, "dog", ["ear", "front leg"])
    with recording(pipeline.unet, prompt) as attention:
        recorded = draw(pipeline, prompt.text)

    every = {}

    def keep(layer, args, kwargs):
        query, key = layer.to_q(args[0]), layer.to_k(kwargs["encoder_hidden_states"])
        scores = layer.get_attention_scores(
            layer.head_to_batch_dim(query).double(), layer.head_to_batch_dim(key).double()
        )
        every.setdefault(round(args[0].shape[1] ** 0.5), []).append(scores[layer.heads :])

    for layer in cross_attention(pipeline.unet):
        layer.register_forward_pre_hook(keep, with_kwargs=True)
    assert np.array_equal(draw(pipeline, prompt.text), recorded)

    expected, weights = 0, {8: LEVEL_WEIGHTS[1], 4: LEVEL_WEIGHTS[2]}
    assert every.keys() == weights.keys()
    for side, scores in every.items():
        scores = torch.cat(scores)
        shares = (scores / scores[..., list(prompt.words)].sum(-1, keepdim=True)).mean(0)
        maps = torch.stack([shares[:, own].sum(1).reshape(side, side) for own in prompt.tokens.values()])
        expected += weights[side] / sum(weights.values()) * F.interpolate(maps[None], 16, mode="bilinear")[0]
    torch.testing.assert_close(attention.maps(16), expected.float(), atol=1e-5, rtol=1e-4)


def test_a_planted_token_gives_a_map_where_it_looks(monkeypatch):
    pipeline = small_pipeline(side=32)
    (prompt,) = make_prompts(pipeline.tokenizer, "bear", ["ear", "wing", "tail"])
    # Rows and columns, in eighths. No token of "wing" looks anywhere, and the "ear" in "bear" looks elsewhere.
    ids = pipeline.tokenizer(prompt.text).input_ids
    ear, tail = (pipeline.tokenizer(word).input_ids[1] for word in ("ear", "tail"))
    first, last = (at for at, token in enumerate(ids) if token == ear)
    regions = {last: np.s_[1:3, 5:8], ids.index(tail): np.s_[5:8, 1:3], first: np.s_[0:2, 0:2]}
    grids = torch.zeros(3, 8, 8)
    for grid, region in zip(grids, regions.values(), strict=True):
        grid[region] = 1
    embedded = pipeline.encode_prompt(prompt.text, CPU, 1, False)[0][0, list(regions)]

    def queries(module, args, output):
        looks = F.interpolate(grids[None], round(output.shape[1] ** 0.5)).flatten(2).mT
        return F.pad(20 * looks, (0, output.shape[2] - 3)).expand_as(output)

    def keys(module, args, output):
        return F.pad(((args[0][:, :, None] - embedded).abs().amax(-1) < 1e-4).float(), (0, output.shape[2] - 3))

    for layer in cross_attention(pipeline.unet):
        layer.to_q.register_forward_hook(queries)
        layer.to_k.register_forward_hook(keys)
    monkeypatch.setattr(Checkpoint, "pipeline", lambda *_: pipeline)
    masks = Painter(Checkpoint("user/model", ""), CPU, steps=2).paint(prompt, seed=0).masks

    truths = F.interpolate(grids[None], 224)[0].bool().numpy()
    for mask, truth in [(masks[0], truths[0]), (masks[2], truths[1])]:
        assert (mask & truth).sum() / (mask | truth).sum() > 0.7
    assert not masks[1].any()


def test_a_flat_map_gives_no_mask_and_a_stronger_concept_wins():
    maps = 0.1 + 0.01 * torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0))
    maps[1, 2:6, 2:6] += 0.5
    maps[2, 10:14, 10:14] += 0.2
    maps[2, 3:5, 3:5] += 0.12
    flat, first, second = binarise(maps)
    assert not flat.any() and first[56, 56] and second[168, 168] and not second[:112].any()


def test_a_seed_gives_one_picture(checkpoint):
    painter = Painter(Checkpoint(checkpoint, ""), CPU, steps=2)
    (prompt,) = make_prompts(tokenizer(), "dog", ["ear"])
    first, other, again = (painter.paint(prompt, seed) for seed in (1, 2, 1))
    assert first.picture == again.picture != other.picture and np.array_equal(first.masks, again.masks)
