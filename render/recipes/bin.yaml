# A bin with a pile of copies of one object, seen from above.
bins: 1.0
objects: [10, 20]
poses: {distance: [4.5, 6]}
