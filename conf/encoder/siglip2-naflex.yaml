# Keeps each image's aspect ratio, within features.max_patches.
id: google/siglip2-base-patch16-naflex
