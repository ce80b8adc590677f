// The page's state is the text last typed and the sliders moved since. One question is out at a time, and the
// next is made from the newest state, so answers cannot overtake each other or pile up behind a drag.
(() => {
  const byId = (id) => document.getElementById(id);
  const [subject, policy, sliders, results, error] = ["subject", "policy", "sliders", "results", "error"].map(byId);
  const folder = location.pathname.replace(/\/?$/, "/");
  const SETTLE_MS = 350;

  let typed = { subject: 0, policy: "" }; // replaced, never changed: an answer to another one is dropped
  let edits = {};
  let lastField = null;
  let openKey = null;
  let version = 0;
  let asking = false;
  let settling;

  async function ask(view, question) {
    try {
      const body = JSON.stringify(question);
      const response = await fetch(folder + view, { method: "POST", headers: { "content-type": "application/json" }, body });
      return response.ok ? await response.json() : { error: await response.text() };
    } catch {
      return { error: "The Lens does not answer. Is it still running?" };
    }
  }

  // Charts keep their elements, so that Plotly redraws them in place.
  async function fill(target, html, kept = []) {
    const fresh = document.createRange().createContextualFragment(html);
    for (const id of kept) if (byId(id)) fresh.getElementById(id).replaceWith(byId(id));
    const old = [...target.querySelectorAll("[data-chart]")];
    for (const chart of fresh.querySelectorAll("[data-chart]:not([data-drawn])")) {
      const at = old.findIndex((each) => each.classList[1] === chart.classList[1]);
      if (at < 0) continue;
      const [same] = old.splice(at, 1);
      Object.assign(same, { ariaLabel: chart.ariaLabel }).dataset.chart = chart.dataset.chart;
      delete same.dataset.drawn;
      chart.replaceWith(same);
    }
    old.forEach((chart) => Plotly.purge(chart));
    const sorted = target.querySelector(".keys th[aria-sort]");
    target.replaceChildren(fresh);
    const heading = sorted && target.querySelector(".keys thead tr")?.cells[sorted.cellIndex];
    if (heading) sortBy(heading, sorted.getAttribute("aria-sort") === "descending");
    await drawCharts(target);
  }

  function changed() {
    version += 1;
    clearTimeout(settling);
    byId("copied").textContent = "";
    byId("copy").disabled = true;
    for (const part of [results, byId("study"), byId("history")]) part?.setAttribute("aria-busy", "true");
  }

  function retype(text) {
    [typed, edits, lastField] = [{ subject: subject.selectedIndex, policy: text }, {}, null];
    sliders.disabled = true;
    changed();
    update();
  }

  async function update() {
    if (asking) return;
    asking = true;
    try {
      for (let asked = null; typed && asked !== version; ) {
        asked = version;
        const [about, moved] = [typed, { ...edits }];
        const answer = await ask("answer", { ...about, edits: moved });
        if (about === typed) await show(answer, Object.keys(moved).length > 0, () => asked === version);
      }
    } finally {
      asking = false;
    }
  }

  // During a drag an answer is shown although the slider has moved on, but it never moves the controls back.
  async function show(answer, bySlider, isNewest) {
    if (answer.error) return isNewest() ? fail(answer) : undefined;
    error.hidden = true;
    policy.ariaInvalid = "false";
    if (isNewest()) {
      if (bySlider) policy.value = answer.policy;
      else sliders.replaceChildren(...answer.sliders.map(makeSlider));
      answer.sliders.forEach(placeSlider);
      sliders.disabled = false;
      Object.assign(byId("copy"), { disabled: false, value: answer.policy });
      Object.assign(byId("configuration"), { hidden: !answer.configuration, textContent: answer.configuration });
    }
    await fill(byId("answer"), answer.html, ["study", "history"]);
    if (!isNewest()) return;
    results.ariaBusy = "false";
    settling = setTimeout(settle, SETTLE_MS, isNewest);
  }

  // The history and the study take several replays, so they wait until the controls are let go.
  async function settle(isNewest) {
    if (sliders.querySelector("input:active")) {
      settling = setTimeout(settle, SETTLE_MS, isNewest);
      return;
    }
    await showPart("history");
    if (isNewest()) await showPart("study");
  }

  function fail({ error: message, in_policy }) {
    fill(byId("answer"), "");
    error.lastElementChild.textContent = message;
    error.hidden = false;
    policy.ariaInvalid = String(Boolean(in_policy));
    byId("configuration").hidden = true;
    results.ariaBusy = "false";
  }

  async function showPart(view) {
    const [asked, key] = [version, openKey];
    const isWanted = view === "study" || key !== null;
    const answer = isWanted ? await ask(view, { ...typed, edits, field: lastField, key: key ?? "" }) : { html: "" };
    if (asked !== version || (view === "history" && key !== openKey) || !byId(view)) return;
    if (answer.error) return fail(answer);
    await fill(byId(view), answer.html);
    if (asked === version) byId(view).ariaBusy = "false";
  }

  function makeSlider({ field, stops }) {
    const label = byId("slider").content.firstElementChild.cloneNode(true);
    const [name, , input] = label.children;
    name.textContent = field;
    Object.assign(input, { name: field, id: `slider-${field}`, stops });
    label.htmlFor = input.id;
    input.addEventListener("input", () => {
      edits[(lastField = field)] = input.stops[input.value][0];
      labelSlider(input);
      changed();
      update();
    });
    return label;
  }

  // A field left to its default follows another, and may land between two stops.
  function placeSlider({ field, at }) {
    const input = byId(`slider-${field}`);
    const isThere = ([value]) => value === at[0];
    if (!input.stops.some(isThere)) input.stops = [...input.stops, at].sort(([a], [b]) => a - b);
    input.max = input.stops.length - 1;
    input.value = input.stops.findIndex(isThere);
    labelSlider(input);
  }

  function labelSlider(input) {
    input.previousElementSibling.textContent = input.ariaValueText = input.stops[input.value][1];
  }

  async function open(text) {
    typed = null;
    sliders.disabled = true;
    changed();
    const asked = version;
    const answer = await ask("open", { subject: subject.selectedIndex });
    if (asked !== version) return;
    if (answer.error) return fail(answer);
    retype((policy.value = text ?? answer.policy));
  }

  policy.addEventListener("input", () => retype(policy.value));
  byId("reset").addEventListener("click", () => open());
  byId("refresh").addEventListener("click", () => open(policy.value));
  subject.addEventListener("change", () => {
    openKey = null;
    fill(byId("answer"), "");
    open();
  });
  results.addEventListener("click", async ({ target }) => {
    if (!target.dataset.key || !typed) return;
    openKey = openKey === target.dataset.key ? null : target.dataset.key;
    byId("history").ariaBusy = "true";
    await showPart("history");
    byId("history")?.scrollIntoView({ behavior: "smooth", block: "nearest" });
  });
  byId("copy").addEventListener("click", async ({ target }) => {
    try {
      await navigator.clipboard.writeText(target.value);
      byId("copied").textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages that are neither local nor HTTPS.
      policy.select();
      byId("copied").textContent = "Press Ctrl-C";
    }
  });

  history.replaceState(null, "", location.pathname); // the token stays out of bookmarks and screenshots
  open();
})();
