"""A paper's repository, from its clone to its script, on a real torch with a real mmcv."""

import pytest

pytestmark = pytest.mark.lab

FILES = {
    "environment.yaml": """\
name: paper
channels: [pytorch, conda-forge]
dependencies:
  - python=3.10
  - pytorch::pytorch=1.13
  - pip
  - pip:
      - -r requirements.txt
""",
    "requirements.txt": "mmcv-full\neinops @ file:///home/conda/feedstock_root/build_artifacts/einops_1668087/work\n",
    "models/__init__.py": "",
    "models/ops/setup.py": """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(name="twice", ext_modules=[CppExtension("twice", ["twice.cpp"])], cmdclass={"build_ext": BuildExtension})
""",
    "models/ops/twice.cpp": """\
#include <torch/extension.h>
at::Tensor twice(at::Tensor x) {
  AT_CHECK(x.is_contiguous(), "x must be contiguous");
  auto y = x.clone();
  AT_DISPATCH_FLOATING_TYPES(x.type(), "twice", [&] {
    for (int i = 0; i < x.numel(); i++) y.data<scalar_t>()[i] *= 2;
  });
  return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
""",
    "demo.py": """\
import einops, torch, twice
from mmcv.ops import nms

boxes = twice.twice(torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]]))
print(einops.rearrange(nms(boxes, torch.tensor([0.9, 0.8]), 0.5)[0][:, :4], "a b -> (a b)").tolist())
""",
}


def test_from_a_clone_to_its_script(lab):
    python, root = lab.copy("torch1.13-cpu"), lab.folder / "paper"
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    result = lab.wheelfit(python, "setup", root, "--build")
    assert {"mmcv-full", "einops", "twice"} <= result.plan.keys() and "torch" not in result.plan
    assert lab.run(python, root / "demo.py").out == "[0.0, 0.0, 18.0, 18.0]\n"
    assert lab.wheelfit(python, "setup", root, "--build", "--no-check").plan == {}
