"""The peak memory of a training step at a model's default size, with the GPU's fixed shapes.

On a GPU it is what PyTorch reserves, graph capture included. On the CPU it is the growth of the
process. A batch is scored in blocks of one size, so a small batch has the peak of a large one once
it fills a few blocks.
"""

import argparse
from itertools import islice

import torch

from tgsweep.data.loading import load
from tgsweep.data.shards import Shard
from tgsweep.data.sources import Conversations
from tgsweep.evaluation.steps import Stepper
from tgsweep.graph.tensors import to_arrays, to_device
from tgsweep.models.configs import PairwiseConfig
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.pairwise import PairwiseTrainer
from tgsweep.trial.device import SharedDevice
from tgsweep.trial.gpu import GPU, start_gpu
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec
from tgsweep.trial.usage import Meter


def main() -> None:
    cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="cawn")
    parser.add_argument("--negative-ratio", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=200 if cuda else 2)
    options = parser.parse_args()
    device = GPU if cuda else torch.device("cpu")
    if cuda:
        start_gpu()
    dataset = load(Conversations.model_validate({"generator": "conversations"}))
    shard = to_device(to_arrays(Shard.build(dataset)), device)
    params = {"negative_ratio": options.negative_ratio, "batch_size": options.batch_size}

    def work() -> Stepper[None]:
        model = build_model(TrialSpec(data="", model=options.model, params=params, seed=0), shard)
        assert isinstance(model.config, PairwiseConfig)
        # Two steps on the CPU are all warm-up, and never reach the capture.
        trainer = PairwiseTrainer(model, model.config, shard, 0, CapturedPasses())
        print(f"{model.pairs_per_call():,} pairs to a block")
        yield from islice(trainer.epoch(), 5 if cuda else 2)

    meter = Meter(device, alone=True)
    before = meter.read().peak_memory_mb or 0
    SharedDevice(device).submit(work()).result()
    print(f"{options.model} on {device}: {(meter.read().peak_memory_mb or 0) - before:,.0f} MB")


if __name__ == "__main__":
    main()
