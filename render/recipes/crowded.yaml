# Many objects at close range, for training. With small_camera.json they fill most of the image.
objects: [8, 12]
poses: {distance: [3, 5]}
camera_effects: false  # training applies its own camera augmentation
