"""From a folder of images to databases, nets and a solver: what `new` writes."""
