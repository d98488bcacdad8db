// Trains when the page opens. `?device=wgpu` or `?device=cpu` overrides the choice of device,
// and `?epochs=8` stops sooner.

import { sketchpad } from "./sketchpad.js";
import load, { Reader } from "./pkg/rushlight_browser.js";

const EPOCHS = 20;
const query = new URLSearchParams(location.search);
const epochs = Math.min(EPOCHS, Math.max(1, parseInt(query.get("epochs")) || EPOCHS));
const byId = (id) => document.getElementById(id);

// The plot is 350 by 210, with the loss on a logarithmic scale from 10 down to 0.001.
const across = (epoch) => ((epoch - 1) / (EPOCHS - 1)) * 350;
const down = (loss) => (Math.min(4, 1 - Math.log10(loss)) / 4) * 210;

function drawAxes() {
  const levels = [10, 1, 0.1, 0.01, 0.001].map(
    (loss) => `<line x2="350" y1="${down(loss)}" y2="${down(loss)}"/>
      <text x="-6" y="${down(loss) + 4}" text-anchor="end">${loss}</text>`,
  );
  const ticks = [1, 5, 10, 15, EPOCHS].map(
    (epoch) => `<text x="${across(epoch)}" y="228" text-anchor="middle">${epoch}</text>`,
  );
  byId("axes").innerHTML = [...levels, ...ticks].join("");
}

function showChances(chances) {
  byId("chances").innerHTML = chances
    .map((chance, digit) => `<label>${digit} <progress value="${chance}"></progress></label>`)
    .join("");
  const best = Math.max(...chances);
  byId("guess").value = best > 0 ? chances.indexOf(best) : "none yet";
}

function showError(error) {
  byId("status").textContent = `Failed: ${error.message}`;
}

async function main() {
  const nothing = Array(10).fill(0);
  drawAxes();
  showChances(nothing);
  await load();
  const reader = await Reader.open(query.get("device") ?? "auto");
  byId("device").textContent = reader.device();

  const classify = async (pixels) => showChances(pixels ? [...(await reader.classify(pixels))] : nothing);
  const pad = sketchpad(byId("pad"), (pixels) => classify(pixels).catch(showError));
  byId("clear").onclick = pad.clear;

  const points = [];
  await reader.train(epochs, (loss, accuracy) => {
    points.push(`${across(points.length + 1)},${down(loss)}`);
    byId("curve").setAttribute("points", points.join(" "));
    const stage = points.length < epochs ? `Epoch ${points.length}` : "Done";
    byId("status").textContent = `${stage}: loss ${loss.toFixed(3)}, ${(100 * accuracy).toFixed(1)}% of unseen digits right`;
    // The CPU backend runs on this thread, so let the page repaint.
    return new Promise((resume) => setTimeout(resume));
  });
}

main().catch(showError);
