// The browser's half of components/views.py: a view only ever shows the reply to its latest request.
window.czsl = Object.assign(window.czsl ?? {}, (() => {
  const KEEP = { __type__: "update" };
  const views = {};
  let openTab = "predict";

  const viewOf = (id) => (views[id] ??= { elements: [] });

  function markWaiting(view, waiting) {
    for (const id of view.elements) document.getElementById(id)?.setAttribute("aria-busy", waiting);
  }

  // Forget the request in flight, so that its reply is dropped, and let slow work stop early.
  function abandon(view) {
    if (view.ticket && view.slow) view.trigger("stop", { ticket: view.ticket });
    view.ticket = null;
  }

  // A view on a hidden tab stays due until the tab is shown.
  function sendIfDue(view) {
    if (!view.due || !view.trigger || (view.tab && view.tab !== openTab)) return;
    view.due = false;
    view.ticket = crypto.getRandomValues(new Uint32Array(4)).join("-");
    view.trigger("submit", { ticket: view.ticket, values: JSON.parse(view.key) });
  }

  function request(view) {
    abandon(view);
    view.due = true;
    markWaiting(view, true);
    // One click may change several inputs, and they make one request.
    setTimeout(() => sendIfDue(view));
  }

  function save({ path, name }) {
    const { root, api_prefix } = window.gradio_config;
    const href = `${root}${api_prefix}/file=${encodeURIComponent(path)}`;
    Object.assign(document.createElement("a"), { href, download: name }).click();
  }

  return {
    connect(id, settings, trigger) {
      const view = Object.assign(viewOf(id), settings, { trigger });
      sendIfDue(view);
    },

    showTab(tab) {
      openTab = document.getElementById("workbench").dataset.tab = tab;
      Object.values(views).forEach(sendIfDue);
      return tab;
    },

    // An input may have changed: ask again.
    follow(id, values) {
      const view = viewOf(id), key = JSON.stringify(values);
      if (key === view.key) return;
      view.key = key;
      request(view);
    },

    // An input of a view that a button starts may have changed: empty it.
    invalidate(id, values) {
      const view = viewOf(id), key = JSON.stringify(values);
      if (key === view.key) return KEEP;
      view.key = key;
      view.due = false;
      abandon(view);
      markWaiting(view, false);
      return "";
    },

    start(id, values, waiting) {
      const view = viewOf(id), key = JSON.stringify(values);
      if (key === view.key && view.ticket) return KEEP;
      view.key = key;
      request(view);
      return waiting;
    },

    // Ask the same question again, leaving the answer undimmed.
    refresh(id) {
      const view = viewOf(id);
      view.due ||= Boolean(view.key) && !view.ticket;
      sendIfDue(view);
    },

    receive(id, text, count) {
      const view = viewOf(id), reply = JSON.parse(text || "{}");
      if (!view.ticket || reply.ticket !== view.ticket) return Array(count).fill(KEEP);
      markWaiting(view, false);
      if (reply.done) view.ticket = null;
      if (reply.file) save(reply.file);
      return Array.from({ length: count }, (_, at) => reply.outputs[at] ?? KEEP);
    },

    // The request never reached its handler, as when the queue is full. Any change asks again.
    fail(id, message) {
      const view = viewOf(id);
      view.key = null;
      markWaiting(view, false);
      return message;
    },
  };
})());
