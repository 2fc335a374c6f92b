"""Say what one call needs, and it gets exactly that."""

import os
from pathlib import Path

from joblib import Parallel, delayed

from scaler_hpc import Executor


def reduce_image(image: int) -> int:
    """Uses joblib on the cores of its own task."""
    return sum(Parallel(n_jobs=-1)(delayed(pow)(tile, image) for tile in range(4)))


def prepare(image: int) -> Path:
    scratch = Path(f"scratch-{os.environ['SCALER_PILOT']}-{image}")
    scratch.write_text(f"image {image}")
    return scratch


def train(scratch: Path) -> str:
    assert os.environ["SCALER_PILOT"] in scratch.name
    image = scratch.read_text()
    scratch.unlink()
    return f"{image}: trained on GPU {os.environ['CUDA_VISIBLE_DEVICES']}"


with Executor() as executor:
    # Each call has two cores to itself and at most 16 GB, but books only what it is seen to use.
    print("reduced:", list(executor.options(cpus=2, mem_limit="16G").map(reduce_image, range(1, 4))))

    # Each GPU call follows a CPU call, on the node whose scratch space holds its input.
    on_gpu = executor.options(gpus=1, same_node=True)
    with executor.batch():
        trained = [on_gpu.submit(train, executor.submit(prepare, image)) for image in range(1, 5)]
    for future in trained:
        print(future.result())
