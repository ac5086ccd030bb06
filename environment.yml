# detectron2, its PyTorch and headless OpenGL come from conda-forge. All else is listed in setup.cfg.
#   make env                                  needs no conda
#   conda env create -f environment.yml       gives the same environment, but may select CPU builds without saying so
name: sdpose
channels: [conda-forge]
dependencies:
  - python >=3.13,<3.15  # the newest that solves; ONNX Runtime and PoseLib have no build for 3.15
  - pip
  - detectron2 0.6.*
  - pytorch >=2.9,<2.16  # 2.16 removes torch.jit.script, which detectron2 calls on import
  - torchvision
  - mesalib
  - libegl
  - libgl
  - libglu
  - setuptools <82  # 82 removes pkg_resources, which TensorBoard imports
  - pip: ["--editable=.[train,pbr,dev]"]
