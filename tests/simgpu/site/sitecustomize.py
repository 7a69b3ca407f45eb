"""Attaches the simulated GPU to a CUDA torch as soon as that is imported."""

import importlib.util
import sys


class AfterTorch:
    busy = False

    @classmethod
    def find_spec(cls, name, *_):
        if name != "torch" or cls.busy:
            return None
        cls.busy = True
        spec = importlib.util.find_spec(name)
        cls.busy = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_attach(torch):
                execute(torch)
                if torch.version.cuda:
                    from simgpu import aten, launches

                    aten.attach()
                    launches.attach()

            spec.loader.exec_module = execute_and_attach
        return spec


sys.meta_path.insert(0, AfterTorch)
