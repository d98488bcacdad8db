// A canvas to draw on, whose strokes become pixels the way that the training digits were made:
// scaled to fill the height of a 32 by 32 bitmap, then averaged in blocks of 4 by 4.

function trace(context, strokes, width, place) {
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  for (const stroke of strokes) {
    context.moveTo(...place(stroke[0]));
    stroke.forEach((point) => context.lineTo(...place(point)));
  }
  context.stroke();
}

function pixelsOf(strokes) {
  const [x, y] = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return { middle: (low + high) / 2, size: Math.max(high - low, 1) };
  });
  const tall = 27 / y.size;
  const wide = Math.min(tall, 16 / x.size);
  const context = new OffscreenCanvas(32, 32).getContext("2d");
  trace(context, strokes, 5.5, (at) => [16 + (at[0] - x.middle) * wide, 16 + (at[1] - y.middle) * tall]);

  const { data } = context.getImageData(0, 0, 32, 32);
  const pixels = new Float32Array(64);
  for (let i = 0; i < 32 * 32; i++) {
    pixels[(i >> 7) * 8 + ((i % 32) >> 2)] += data[4 * i + 3] / 255 / 16;
  }
  return pixels;
}

// Calls `changed` with the pixels after each stroke, and with null once cleared.
export function sketchpad(canvas, changed) {
  const context = canvas.getContext("2d");
  let strokes = [];
  const extend = (event) => {
    strokes.at(-1).push([event.offsetX, event.offsetY]);
    context.reset();
    trace(context, strokes, 16, (point) => point);
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    strokes.push([]);
    extend(event);
  };
  canvas.onpointermove = (event) => canvas.hasPointerCapture(event.pointerId) && extend(event);
  canvas.onlostpointercapture = () => changed(pixelsOf(strokes));
  return {
    clear() {
      strokes = [];
      context.reset();
      changed(null);
    },
  };
}
