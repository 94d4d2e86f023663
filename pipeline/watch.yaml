# Written by the recipe stage. NaN makes DVC repeat that short stage on every run, to notice edits
# to a table, a model folder, an image folder or the installed package.
outside_inputs: false
