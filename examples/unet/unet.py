"""A UNet for membrane segmentation (Ronneberger, Fischer and Brox, 2015), and its losses."""

import tensorflow as tf

layers = tf.keras.layers
DEPTH = 3


def _convolve_twice(x, filters):
    for _ in range(2):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
    return x


def unet(images, filters):
    """The logit, for each pixel, that it is membrane."""
    x, skips = images, []
    for level in range(DEPTH):
        skips.append(_convolve_twice(x, filters << level))
        x = layers.MaxPooling2D()(skips[-1])
    x = _convolve_twice(x, filters << DEPTH)
    for level in reversed(range(DEPTH)):
        x = layers.Conv2DTranspose(filters << level, 2, strides=2)(x)
        x = _convolve_twice(layers.Concatenate()([skips[level], x]), filters << level)
    return layers.Conv2D(1, 1)(x)


def cross_entropy_loss(labels, logits):
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))


def dice_loss(labels, logits):
    """One less the overlap of the predicted and the true membrane, which is rare and so easy to neglect."""
    predicted, pixels = tf.sigmoid(logits), (1, 2, 3)
    overlap = 2 * tf.reduce_sum(predicted * labels, pixels) + 1
    return 1 - tf.reduce_mean(overlap / (tf.reduce_sum(predicted + labels, pixels) + 1))


def total_loss(labels, logits):
    return cross_entropy_loss(labels, logits) + dice_loss(labels, logits)
