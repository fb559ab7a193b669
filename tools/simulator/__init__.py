"""A road simulator: seeded drives, their pictures through any camera, and their ground truth.

It works on many drives at once. Every array is indexed (drive, time, item), with length 1 where an index does not
matter, and all motion is in closed form, so any moment of any drive can be had without stepping up to it.
"""
