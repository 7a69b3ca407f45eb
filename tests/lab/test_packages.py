"""Real, heavy packages, asked for with no hints. Each must then do its job in a script of its own.

They follow what PyPI holds today and take about ten minutes, so they run on request: ``pytest -m packages``.
"""

import pytest

pytestmark = pytest.mark.packages

START = """
import importlib, numpy, os, torch
def config(package, path):
    return os.path.join(os.path.dirname(importlib.import_module(package).__file__), ".mim/configs", path)
image = numpy.random.randint(0, 255, (96, 128, 3), "uint8")
"""
JOBS = {
    ("torch2.1-cpu", "mmpose"): """
from mmpose.apis import inference_topdown, init_model
path = config("mmpose", "body_2d_keypoint/rtmpose/coco/rtmpose-t_8xb256-420e_coco-256x192.py")
model = init_model(path, device="cpu")
assert inference_topdown(model, image)[0].pred_instances.keypoints.shape == (1, 17, 2)
""",
    ("torch2.1-cpu", "mmagic"): """
from mmagic.apis import MMagicInferencer
from mmagic.registry import MODELS
from mmagic.structures import DataSample
from mmagic.utils import register_all_modules
from mmengine import Config
register_all_modules()
model = MODELS.build(Config.fromfile(config("mmagic", "edsr/edsr_x2c64b16_1xb16-300k_div2k.py")).model).eval()
[result] = model.test_step({"inputs": [torch.rand(3, 16, 16) * 255], "data_samples": [DataSample()]})
assert result.output.pred_img.shape == (3, 32, 32)
""",
    ("torch2.1-cpu", "mmdet3d"): """
from mmdet3d.apis import inference_detector, init_model
model = init_model(config("mmdet3d", "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-car.py"), device="cpu")
model.bbox_head.test_cfg.score_thr = 1  # random boxes would reach an NMS that has only a GPU kernel
result, _ = inference_detector(model, numpy.random.rand(500, 4).astype("float32") * [40, 20, -1, 1])
assert result.pred_instances_3d.bboxes_3d.tensor.shape == (0, 7)
""",
    ("torch2.1-cpu", "transformers"): """
from transformers import AutoModelForCausalLM, GPT2Config
model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=1, n_head=2, n_embd=8))
model.save_pretrained("model")
model = AutoModelForCausalLM.from_pretrained("model")
assert model.generate(torch.tensor([[1, 2]]), min_new_tokens=3, max_new_tokens=3).shape == (1, 5)
""",
    ("torch2.1-cpu", "torch_geometric torch_scatter torch_sparse torch_cluster"): """
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GATConv, fps, knn_graph
from torch_geometric.transforms import ToSparseTensor
graph = ToSparseTensor()(KarateClub()[0])
torch.nn.functional.cross_entropy(GATConv(34, 4)(graph.x, graph.adj_t), graph.y).backward()
assert knn_graph(torch.rand(9, 3), 2).shape == (2, 18) and len(fps(torch.rand(8, 3))) == 4
""",
    ("torch1.13-cpu", "diffusers"): """
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
model = UNet2DModel(sample_size=8, block_out_channels=(32, 32), **blocks)
assert DDPMPipeline(model, DDPMScheduler())(num_inference_steps=2).images[0].size == (8, 8)
""",
}
EXAMPLES = [
    ("torch2.1-cpu", "mmdet"),
    ("torch2.1-cpu", "mmsegmentation"),
    ("torch2.1-cpu", "mmpretrain"),
    ("torch2.1-cpu", "mmengine"),
    ("torch1.13-cpu", "mmdet<3"),
    ("torch1.13-cpu", "mmsegmentation<1"),
    ("torch1.13-cpu", "mmcls<1"),
    ("torch1.13-cpu", "mmrotate"),
    ("torch1.13-cpu", "mmocr"),
    ("torch1.13-cpu", "mmyolo"),
    ("torch1.13-cpu", "mmaction2<1.2"),
    ("torch1.13-cpu", "detectron2"),
]


@pytest.mark.parametrize(("name", "request_"), JOBS)
def test_the_package_does_its_first_job(lab, name, request_):
    python = lab.copy(name)
    assert "torch" not in lab.wheelfit(python, "install", *request_.split()).plan
    lab.run(python, "-c", START + JOBS[name, request_], HF_HUB_OFFLINE=1)


@pytest.mark.parametrize(("name", "request_"), EXAMPLES)
def test_the_catalogs_example_runs(lab, name, request_):
    proved = lab.wheelfit(lab.copy(name), "install", request_).json["proved"]
    assert "example" in proved[request_.partition("<")[0]]


def test_a_wheel_that_lacks_one_of_its_modules_is_refused_for_that(lab):
    result = lab.wheelfit(lab.copy("torch2.1-cpu"), "install", "mmaction2", code=1)
    assert "mmaction.models.localizers.drn" in result.said
