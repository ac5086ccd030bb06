# Shared by all detectors. NUM_CLASSES is set to the object count.
VERSION: 2
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  MASK_ON: true
  PIXEL_MEAN: [0.485, 0.456, 0.406]  # RGB in 0..1, as timm's weights expect
  PIXEL_STD: [0.229, 0.224, 0.225]
  ROI_HEADS:
    NAME: StandardROIHeads
    SCORE_THRESH_TEST: 0.02
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
INPUT:
  FORMAT: RGB
  RANDOM_FLIP: none  # a mirrored object has a different shape
