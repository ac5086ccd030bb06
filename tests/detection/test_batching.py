import torch

from sdpose.detection.batching import concatenate_targets


def test_stacked_masks_follow_their_boxes():
    boxes = torch.tensor([[[4.0, 8, 20, 24]], [[10.0, 2, 26, 18]]])
    masks = torch.zeros(2, 1, 32, 40, dtype=torch.bool)
    masks[0, 0, 8:16, 4:20] = True  # the top half of its box
    masks[1, 0, 2:18, 10:18] = True  # the left half
    instances = concatenate_targets(list(zip(boxes, masks, torch.tensor([[3], [1]]), strict=True)))
    assert instances.image_size == (64, 40)
    assert instances.gt_boxes.tensor.tolist() == [[4, 8, 20, 24], [10, 34, 26, 50]]
    assert instances.gt_classes.tolist() == [3, 1]
    assert instances.gt_masks.crop_and_resize(instances.gt_boxes.tensor, 2).tolist() == [
        [[True, True], [False, False]],
        [[True, False], [True, False]],
    ]
