# mypy: ignore-errors
"""Before and after a vision model."""

import numpy as np

from routines.registry import routine


@routine(("pixel", ("n", 320, 3)), size=480)
def letterbox(image, side=64):
    h, w = image.shape[:2]
    scale = min(side / h, side / w)
    new_h, new_w = max(1, round(h * scale)), max(1, round(w * scale))
    rows = (np.arange(new_h) * h / new_h).astype(int)
    cols = (np.arange(new_w) * w / new_w).astype(int)
    canvas = np.full((side, side, 3), 114, dtype=np.uint8)
    top, left = (side - new_h) // 2, (side - new_w) // 2
    canvas[top : top + new_h, left : left + new_w] = image[rows][:, cols]
    return canvas.transpose(2, 0, 1)[np.newaxis].astype(np.float32) / 255.0


@routine(("pixel", ("n", 320, 3)), size=480)
def bilinear_resize(image, out_h=112, out_w=112):
    h, w, _ = image.shape
    y, x = np.linspace(0, h - 1, out_h), np.linspace(0, w - 1, out_w)
    y0, x0 = np.floor(y).astype(int), np.floor(x).astype(int)
    y1, x1 = np.minimum(y0 + 1, h - 1), np.minimum(x0 + 1, w - 1)
    wy, wx = (y - y0)[:, None, None], (x - x0)[None, :, None]
    top = image[np.ix_(y0, x0)] * (1 - wx) + image[np.ix_(y0, x1)] * wx
    bottom = image[np.ix_(y1, x0)] * (1 - wx) + image[np.ix_(y1, x1)] * wx
    return top * (1 - wy) + bottom * wy


@routine(("pixel", ("n", 320, 3)), size=480)
def center_crop(image):
    h, w = image.shape[:2]
    side = min(h, w)
    top, left = (h - side) // 2, (w - side) // 2
    crop = image[top : top + side, left : left + side].astype("float32")
    for channel, (mean, std) in enumerate(zip([123.7, 116.3, 103.5], [58.4, 57.1, 57.4], strict=True)):
        crop[:, :, channel] = (crop[:, :, channel] - mean) / std
    return np.expand_dims(np.moveaxis(crop, -1, 0), 0)


@routine(("pixel", ("n", 320)), size=480)
def equalize(gray):
    histogram, _ = np.histogram(gray.flatten(), 256, [0, 256])
    cdf = histogram.cumsum()
    lowest = cdf[cdf > 0].min()
    table = np.round((cdf - lowest) * 255 / (gray.size - lowest)).clip(0, 255).astype("uint8")
    return table[gray]


@routine(("pixel", ("n", 320)), size=480)
def otsu(gray):
    p = np.bincount(gray.ravel(), minlength=256) / float(gray.size)
    weight, mean = np.cumsum(p), np.cumsum(p * np.arange(256))
    with np.errstate(divide="ignore", invalid="ignore"):
        between = (mean[-1] * weight - mean) ** 2 / (weight * (1 - weight))
    threshold = int(np.nanargmax(between[:-1]))
    binary = np.zeros_like(gray)
    binary[gray > threshold] = 255
    return binary, threshold


@routine(("unit", ("n", 320)), size=480)
def sobel(image):
    kernel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], dtype=np.float32)
    padded = np.pad(image, 1, mode="edge")
    h, w = image.shape
    gx, gy = np.zeros_like(image), np.zeros((h, w), np.float32)
    for i, j in np.ndindex(3, 3):
        gx += kernel[i, j] * padded[i : i + h, j : j + w]
        gy += kernel.T[i, j] * padded[i : i + h, j : j + w]
    return np.hypot(gx, gy), np.degrees(np.arctan2(gy, gx))


@routine(("unit", ("n", 32, 3)), size=4000)
def rgb_to_hsv(rgb):
    high, low = rgb.max(-1), rgb.min(-1)
    delta = high - low
    out = np.zeros_like(rgb)
    for channel in range(3):
        chosen = (rgb[..., channel] == high) & (delta > 0)
        difference = rgb[chosen, (channel + 1) % 3] - rgb[chosen, (channel + 2) % 3]
        out[chosen, 0] = 2 * channel + difference / delta[chosen]
    out[..., 0] = (out[..., 0] / 6.0) % 1.0
    np.divide(delta, high, out=out[..., 1], where=high > 0)
    out[..., 2] = high
    return out


def _iou(a, b):
    area_a, area_b = (np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) for boxes in (a, b))
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clip(min=0).prod(2)
    return overlap / (area_a[:, None] + area_b - overlap)


@routine(("box", ("n", 4)), ("unit", ("n",)), size=1000)
def fast_nms(boxes, scores):
    order = scores.argsort()[::-1]
    iou = np.triu(_iou(boxes[order], boxes[order]), k=1)
    return order[iou.max(axis=0) < 0.3]


@routine(("box", ("n", 4)), ("unit", ("n",)), size=8400)
def greedy_nms(boxes, scores, most=10):
    scores, keep = scores.copy(), np.full(most, -1)
    for k in range(most):
        best = np.argmax(scores)
        keep[k] = np.where(scores[best] > 0, best, -1)
        scores[_iou(boxes[best][None], boxes)[0] > 0.3] = 0
    return keep[keep >= 0]


@routine(("unit", ("n", 84)), size=8400)
def decode_detections(prediction):
    prediction = prediction[prediction[:, 4:].max(1) > 0.98]
    boxes = np.copy(prediction[:, :4]) * 640
    boxes[:, :2] -= boxes[:, 2:] / 2
    boxes[:, 2:] += boxes[:, :2]
    boxes[:, [0, 2]] = boxes[:, [0, 2]].clip(0, 639)
    boxes[:, 1::2] = np.clip(boxes[:, 1::2], 0, 479)
    classes = prediction[:, 4:].argmax(1)
    confidence = prediction[np.arange(len(prediction)), classes + 4]
    return np.concatenate((boxes, confidence[:, None], classes[:, None].astype(np.float32)), axis=1)


@routine(("float", ("n", 20, 4)), size=400)
def anchors(offsets):
    h, w = offsets.shape[:2]
    ys, xs = np.mgrid[:h, :w]
    centers = np.stack((xs, ys), axis=-1).reshape(-1, 2) * 8.0
    flat = offsets.reshape(h * w, 4)
    return np.hstack([centers + flat[:, :2], np.exp(flat[:, 2:]) * np.tile([16, 32], (h * w, 1))])


@routine(("float", ("n", 5, 16, 12)), size=200)
def keypoints(heatmaps):
    n, joints, h, w = heatmaps.shape
    flat = heatmaps.reshape((n, joints, -1))
    index, peak = np.argmax(flat, 2).reshape((n, joints, 1)), np.amax(flat, 2)[..., None]
    points = np.tile(index, (1, 1, 2)).astype(np.float32)
    points[:, :, 0] = points[:, :, 0] % w
    points[:, :, 1] = np.floor(points[:, :, 1] / w)
    points *= np.greater(peak, 0.0)
    return points, np.column_stack(np.unravel_index(flat[:, 0].argmax(-1), (h, w)))


@routine(("float", (4, "n", 320)), ("pixel", ("n", 320, 3)), size=480)
def overlay(logits, image):
    palette = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
    labels = logits.argmax(0)
    out, foreground = image.copy(), labels != 0
    out[foreground] = (0.5 * image[foreground] + 0.5 * palette[labels][foreground]).astype(np.uint8)
    rows, cols = np.nonzero(labels == 1)
    return out, np.array([cols.min(), rows.min(), cols.max(), rows.max()])


@routine(("unit", ("n", 3, 16, 16)), size=500)
def patches(images, p=4):
    b, c, h, w = images.shape
    x = images.reshape(b, c, h // p, p, w // p, p).transpose(0, 2, 4, 3, 5, 1).reshape(b, -1, p * p * c)
    x -= x.mean(-1, keepdims=True)
    return np.concatenate([np.zeros((b, 1, x.shape[-1]), x.dtype), x], 1)


@routine(("unit", ("n", 320)), size=480)
def summed_area(image, r=2):
    table = np.zeros((image.shape[0] + 1, image.shape[1] + 1))
    np.cumsum(np.cumsum(image, axis=0, dtype=float), axis=1, out=table[1:, 1:])
    k = 2 * r + 1
    return (table[k:, k:] - table[:-k, k:] - table[k:, :-k] + table[:-k, :-k]) / k**2
