// Draws every element that has a data-chart attribute. Each kind turns its data into Plotly's traces and layout.
const drawCharts = (() => {
  const [INK, MUTED, GRID, GREY, BLUE, RED, AMBER, GREEN] =
    ["#1c2433", "#5d6879", "#e9ecf1", "#aebbd0", "#2f5fd0", "#d13b3b", "#e3a53c", "#1d8a63"];
  const COLOURS = {
    requests: GREY, admitted: GREY, denied: RED,
    "newly denied": RED, "denied either way": AMBER, "newly allowed": GREEN,
  };
  const LEGEND = { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "normal" };
  const count = (value) => value.toLocaleString("en");
  const sum = (lists) => lists[0].map((_, index) => lists.reduce((total, list) => total + list[index], 0));

  const axis = (title, more) => ({
    title: { text: title, font: { size: 12 }, standoff: 8 },
    gridcolor: GRID, linecolor: GREY, zeroline: false, automargin: true, fixedrange: true, ...more,
  });
  const countAxis = (title, values, more) => {
    const most = Math.max(1, ...values);
    const ticks = most < 5 ? { dtick: 1 } : { nticks: 5 };
    return axis(title, { range: [0, most * 1.12], tickformat: most < 1e5 ? ",d" : "~s", ...ticks, ...more });
  };
  const timeAxis = ({ dated, edges }, more) =>
    axis(dated ? "time (UTC)" : "seconds", {
      type: dated ? "date" : "linear", range: [edges[0], edges.at(-1)], showgrid: false, showline: true, ...more,
    });
  const timeBars = ({ edges, width }, [name, y], more) => ({
    type: "bar", name, y, x: edges.slice(0, -1), offset: width * 0.06, width: width * 0.88,
    marker: { color: COLOURS[name] }, hovertemplate: "%{y:,}", ...more,
  });
  const rule = (color, place) => ({ type: "line", line: { color, width: 1.5, dash: "dash" }, ...place });
  const label = (text, color, place) => ({ text, showarrow: false, font: { color, size: 12 }, ...place });

  const kinds = {
    timeline(data) {
      const [requests, ...denials] = data.series;
      const none = label("nothing is denied", MUTED, { xref: "paper", yref: "paper", x: 0.5, y: 0.2 });
      const lower = denials.length ? denials : [["denied", requests[1].map(() => 0)]];
      return [
        [timeBars(data, requests, { yaxis: "y2" }), ...lower.map((each) => timeBars(data, each))],
        {
          barmode: "stack", showlegend: true, hovermode: "x unified", hoversubplots: "axis",
          xaxis: timeAxis(data), annotations: denials.length ? [] : [none],
          yaxis: countAxis("denials", sum(lower.map(([, y]) => y)), { domain: [0, 0.45] }),
          yaxis2: countAxis("requests", requests[1], { domain: [0.55, 1] }),
        },
      ];
    },

    history: (data) => [
      data.series.map((each) => timeBars(data, each)),
      {
        barmode: "stack", showlegend: true, hovermode: "x unified", xaxis: timeAxis(data),
        yaxis: countAxis("requests", sum(data.series.map(([, y]) => y))),
      },
    ],

    curve({ field, values, labels, is_period, denied, keys, marks, budget }) {
      const text = values.map((_, at) =>
        `${field}=${labels[at]}: ${count(denied[at])} denied` + (keys[at] === null ? "" : `, keys: ${count(keys[at])}`));
      const line = {
        type: "scatter", mode: "lines+markers", x: values, y: denied, text, hoverinfo: "text", cliponaxis: false,
        line: { color: BLUE, width: 2 }, marker: { size: values.length > 40 ? 3 : 6 },
      };
      const colourOf = (name) => (name === "today" ? INK : RED);
      const dots = marks.map(([name, at]) => ({
        type: "scatter", mode: "markers", x: [values[at]], y: [denied[at]], hoverinfo: "skip", cliponaxis: false,
        marker: { size: 12, color: colourOf(name), line: { color: "white", width: 2 } },
      }));
      const middle = (values[0] + values.at(-1)) / 2;
      // The higher mark's label is lifted clear of the other's, at about 150 pixels to the tallest point.
      const ranked = [...marks].sort(([, a], [, b]) => denied[a] - denied[b]);
      const lift = (at) => Math.max(0, 36 - (150 * (denied[at] - denied[ranked[0][1]])) / Math.max(1, ...denied));
      const annotations = ranked.map(([name, at], rank) =>
        label(`<b>${name}: ${labels[at]}</b><br>${count(denied[at])} denied`, colourOf(name), {
          x: values[at], y: denied[at], showarrow: true, arrowhead: 0, arrowwidth: 1, arrowcolor: colourOf(name),
          standoff: 6, ax: values[at] > middle ? -14 : 14, ay: -26 - (rank && lift(at)),
          xanchor: values[at] > middle ? "right" : "left", align: "left", bgcolor: "rgba(255,255,255,0.85)",
        }));
      const shapes = [];
      if (budget !== null) {
        shapes.push(rule(GREEN, { xref: "paper", x0: 0, x1: 1, y0: budget, y1: budget }));
        annotations.push(label("budget", GREEN, { xref: "paper", x: 1, y: budget, xanchor: "right", yanchor: "bottom" }));
      }
      const spaced = values.filter((_, at) => at % Math.ceil(values.length / 10) === 0);
      const ticks = is_period ? { tickvals: spaced, ticktext: spaced.map((each) => labels[values.indexOf(each)]) } : {};
      const highest = [...denied, budget ?? 0, ...marks.map(([, at]) => denied[at] * 1.35)];
      return [
        [line, ...dots],
        { shapes, annotations, xaxis: axis(field, { showline: true, ...ticks }), yaxis: countAxis("requests denied", highest) },
      ];
    },

    peaks({ edges, labels, keys, denied, within, limit, axis: title }) {
      const x = labels.map((_, at) => at);
      const bars = (name, y, color) => ({
        type: "bar", name, x, y: y.map((each) => each || null), marker: { color }, hoverinfo: "text",
        hovertext: x.map((at) => `${labels[at]}: ${count(keys[at])} keys, ${count(denied[at])} of them denied`),
      });
      const top = Math.log10(Math.max(10, ...keys)) * 1.15;
      const edge = within - 0.5;
      return [
        [bars("all keys", keys, GREY), bars("denied at least once", denied, RED)],
        {
          barmode: "group", bargap: 0.2, showlegend: true,
          xaxis: axis(title, {
            tickvals: edges.map((_, at) => at - 0.5), ticktext: edges, ticks: "outside", tickcolor: GREY,
            range: [-0.55, x.length - 0.45], showgrid: false, showline: true,
          }),
          yaxis: axis("keys (log scale)", { type: "log", dtick: 1, range: [-0.3, top], tickformat: "~s" }),
          shapes: [rule(INK, { yref: "paper", x0: edge, x1: edge, y0: 0, y1: 1 })],
          annotations: [label(`<b>limit ${limit}</b>`, INK, { yref: "paper", x: edge, y: 1, xanchor: "left", yanchor: "top", xshift: 3 })],
        },
      ];
    },

    flips({ labels, series }) {
      const y = labels.map((_, at) => at);
      return [
        series.map(([name, x]) => ({
          type: "bar", orientation: "h", name, x, y, marker: { color: COLOURS[name] }, hovertemplate: "%{x:,}",
        })),
        {
          barmode: "stack", showlegend: true, height: Math.max(270, 20 * labels.length + 80),
          xaxis: countAxis("requests", sum(series.map(([, x]) => x))),
          yaxis: axis("", { tickvals: y, ticktext: labels, autorange: "reversed", showgrid: false, ticklabelstandoff: 6 }),
        },
      ];
    },
  };

  return async (root) => {
    for (const element of root.querySelectorAll("[data-chart]:not([data-drawn])")) {
      if (!element.isConnected) continue;
      const data = JSON.parse(element.dataset.chart);
      const [traces, layout] = kinds[data.kind](data);
      if (layout.height) element.style.height = `${layout.height}px`;
      const common = {
        margin: { l: 56, r: 12, t: 26, b: 44 }, showlegend: false, legend: LEGEND, dragmode: false,
        font: { family: getComputedStyle(element).fontFamily, size: 12, color: MUTED },
      };
      element.dataset.drawn = "";
      await Plotly.react(element, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
      // A page of many policies stays usable while the rest is drawn.
      await new Promise((resume) => setTimeout(resume));
    }
  };
})();

drawCharts(document);
