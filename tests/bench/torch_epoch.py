"""torch_epoch.py FOLDER: one epoch over the arrays that FOLDER/list names, with labels from a
mapped file and a checkpoint every 25 steps."""

import importlib
import sys
import zlib
from pathlib import Path

torch = importlib.import_module("torch")
nn = torch.nn
torch.set_num_threads(1)
folder = Path(sys.argv[1])
names = (folder / "list").read_text().split()
labels = torch.from_file(str(folder / "big"), size=len(names) << 12, dtype=torch.uint8)


def sample(number: int) -> tuple[object, int]:
    pixels = bytearray(zlib.decompress((folder / names[number]).read_bytes()))
    image = torch.frombuffer(pixels, dtype=torch.uint8).view(3, 128, 128) / 255
    return image, int(labels[number << 12]) % 10


model = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10))
optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
loader = torch.utils.data.DataLoader(
    range(len(names)),
    batch_size=32,
    collate_fn=lambda numbers: torch.utils.data.default_collate([*map(sample, numbers)]),
)
for step, (images, classes) in enumerate(loader):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images), classes).backward()
    optimiser.step()
    if step % 25 == 0:
        torch.save(model.state_dict(), folder / "model.pt")
