# The standard Mask R-CNN R50-FPN, as in the SD-Pose paper.
_BASE_: base.yaml
MODEL:
  TIMM: resnet50.a1_in1k
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
  ROI_MASK_HEAD:
    NUM_CONV: 4
    POOLER_RESOLUTION: 14
INPUT:
  MAX_SIZE_TEST: 640
