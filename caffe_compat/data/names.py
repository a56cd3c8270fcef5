"""The standard data sets' names, apart from their code, which is too heavy for `--help`."""

import re

DATA_SET_NAMES = ("cifar10", "cifar10-held-out", "cifar100", "mnist", "fashion-mnist", "digits")

# The data set, the split, and any padding.
DATABASE_NAME = re.compile(r"(.+)_(train|test)(?:_pad(\d{1,2}))?_l(m|evel)db")

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100 = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup
dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower
leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid
otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray
road rocket rose sea seal shark shrew skunk skyscraper snail snake spider squirrel streetcar
sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
wardrobe whale willow_tree wolf woman worm
"""
_FASHION = "top trouser pullover dress coat sandal shirt sneaker bag ankle_boot"

CLASS_NAMES = {
    "cifar10": tuple(_CIFAR10.split()),
    "cifar10-held-out": tuple(_CIFAR10.split()),
    "cifar100": tuple(_CIFAR100.split()),
    "fashion-mnist": tuple(_FASHION.split()),
}
