// The page asks for one snapshot at a time, so a slow screen skips frames and never falls behind.

const SILENCE_MS = 400; // the server answers every 100 ms, news or not
const RETRY_MS = 500;
const BUDGET_MS = 50;
const PLOT_TOP_MS = 62.5; // puts the budget's line at a fifth from the top
const PLOT_SECONDS = 10;
const PLOT_GAP_SECONDS = 0.25;
const MAX_CROP = 1.4;
const NONE = "–";
const PER_METRE_A_SECOND = { "km/h": 3.6, mph: 2.23694 };
const CONDITIONS = { live: "Live", invalid: "Not valid", stale: "Stale" };
const CALIBRATIONS = { calibrated: "done", invalid: "out of range" };

const element = (id) => document.getElementById(id);
const fixed = (value, digits) => (value == null ? NONE : value.toFixed(digits));
const degrees = (radians) => `${((radians * 180) / Math.PI).toFixed(1)}°`;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let unit = localStorage.getItem("unit") === "mph" ? "mph" : "km/h";

function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function show(snapshot) {
  document.body.dataset.condition = snapshot.condition;
  setText("condition", CONDITIONS[snapshot.condition]);
  setText("veil-title", "Stale data");
  setText("reason", snapshot.reason);
  if (snapshot.picture) element("picture").src = `data:image/jpeg;base64,${snapshot.picture}`;

  showDriving(snapshot);
  showAlerts(snapshot.condition === "stale" ? [] : snapshot.alerts, snapshot.danger);
  showLatency(snapshot);
  showCalibration(snapshot);
  setText("model", snapshot.model || NONE);
  setText("backend", snapshot.backend || NONE);
  setText("rate", snapshot.rate ? `${snapshot.rate.toFixed(1)} Hz` : NONE);
  setText("engageable", snapshot.engageable ? "yes" : "no");
}

function showDriving({ speed, speedSource, leadDistance }) {
  setText("speed", speed == null ? NONE : fixed(Math.max(speed, 0) * PER_METRE_A_SECOND[unit], 0));
  setText("unit", unit);
  setText("speed-source", speedSource || NONE);
  setText("lead", fixed(leadDistance, 0));
  setText("headway", leadDistance != null && speed > 1 ? `${fixed(leadDistance / speed, 1)} s ahead` : "");
}

function showAlerts(alerts, danger) {
  const list = element("alerts");
  list.classList.toggle("danger", Boolean(danger));
  if (list.textContent === alerts.join("")) return;
  list.replaceChildren(...alerts.map((text) => Object.assign(document.createElement("li"), { textContent: text })));
}

function showCalibration({ calibrationStatus: status, calibrationPercent: percent = 0, rpy = [] }) {
  setText("calibration", status ? (CALIBRATIONS[status] ?? `${percent} %`) : NONE);
  element("progress").value = percent;
  element("progress").className = status ?? "";
  setText("angles", rpy.length === 3 ? `pitch ${degrees(rpy[1])} · yaw ${degrees(rpy[2])}` : "");
}

function showLatency({ condition, latencies }) {
  const samples = latencies.filter(([age]) => age <= PLOT_SECONDS);
  const values = samples.map(([, ms]) => ms);
  const lastSecond = values.slice(-20).sort((a, b) => a - b);
  setText("latency", condition === "stale" ? NONE : fixed(lastSecond[lastSecond.length >> 1], 1));
  setText("worst", values.length ? `worst ${fixed(Math.max(...values), 0)}` : "");

  // An outage breaks the line.
  const runs = [];
  samples.forEach(([age, ms], index) => {
    if (index === 0 || samples[index - 1][0] - age > PLOT_GAP_SECONDS) runs.push([]);
    runs.at(-1).push({ x: 100 * (1 - age / PLOT_SECONDS), y: 100 * (1 - Math.min(ms / PLOT_TOP_MS, 1)), ms });
  });
  const line = (run) => `M${run.map(({ x, y }) => `${x} ${y}`).join("L")}`;
  const misses = runs.flat().filter(({ ms }) => ms > BUDGET_MS);
  element("plot-line").setAttribute("d", runs.map(line).join(""));
  element("plot-area").setAttribute("d", runs.map((run) => `${line(run)}V100H${run[0].x}Z`).join(""));
  element("plot-misses").setAttribute("d", misses.map(({ x, y }) => `M${x} 100V${y}`).join(""));
}

function showSilence() {
  show({ condition: "stale", reason: "No answer from flowpilot", latencies: [] });
}

async function follow() {
  let after = 0;
  for (;;) {
    await new Promise(requestAnimationFrame); // never fires in a hidden tab, which therefore costs nothing
    const watchdog = setTimeout(showSilence, SILENCE_MS);
    try {
      const width = Math.round(element("stage").clientWidth * Math.min(devicePixelRatio, 1.5));
      const snapshot = await (await fetch(`snapshot?after=${after}&width=${width}`)).json();
      after = snapshot.sequence;
      show(snapshot);
    } catch {
      after = 0;
      showSilence();
      await sleep(RETRY_MS);
    } finally {
      clearTimeout(watchdog);
    }
  }
}

// Fill the stage, unless that would cut off much of the picture.
element("picture").addEventListener("load", ({ target }) => {
  const mismatch = (target.naturalWidth * target.clientHeight) / (target.naturalHeight * target.clientWidth);
  target.classList.toggle("whole", Math.max(mismatch, 1 / mismatch) > MAX_CROP);
});

element("speedometer").addEventListener("click", () => {
  unit = unit === "mph" ? "km/h" : "mph";
  localStorage.setItem("unit", unit);
});

element("fullscreen").addEventListener("click", () => {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
});

// What a hidden tab last showed must not pass for live when it comes back.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) showSilence();
  else navigator.wakeLock?.request("screen").catch(() => {});
});
navigator.wakeLock?.request("screen").catch(() => {});

follow();
