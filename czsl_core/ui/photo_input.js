// Choosing the photo: from a file, the clipboard, the camera or the examples. The last choice wins.
window.czsl = Object.assign(window.czsl ?? {}, (() => {
  let announce, pending = new AbortController();

  const find = (selector) => document.querySelector(`#photo ${selector}`);

  function say(text, state = "") {
    Object.assign(find(".photo-status"), { textContent: text, className: `photo-status ${state}` });
  }

  // Cancel whatever an earlier choice is still waiting for. The signal ends with the next choice.
  function begin() {
    pending.abort();
    pending = new AbortController();
    say("");
    return pending.signal;
  }

  function choose(key) {
    czsl.photo = key;
    announce();
  }

  async function upload(file) {
    const signal = begin(), body = new FormData();
    const { root, api_prefix } = window.gradio_config;
    body.append("files", file);
    say(`Uploading ${file.name}…`, "uploading");
    const reply = await fetch(`${root}${api_prefix}/upload`, { method: "POST", body, signal }).catch(() => null);
    const paths = reply?.ok && (await reply.json().catch(() => null));
    if (signal.aborted) return;
    const advice = reply?.status === 413 ? "it is too large" : "check its size and your connection";
    if (paths) say("");
    else say(`${file.name} could not be uploaded: ${advice}.`, "fault");
    choose(paths ? paths[0] : "");
  }

  const actions = {
    upload: () => find("input").click(),

    async paste() {
      const signal = begin();
      const items = (await navigator.clipboard?.read().catch(() => [])) ?? [];
      const pictures = items.flatMap((item) =>
        item.types.filter((type) => type.startsWith("image/")).map((type) => item.getType(type)));
      const picture = await pictures[0];
      if (signal.aborted) return;
      if (picture) upload(new File([picture], `pasted.${picture.type.split("/")[1]}`));
      else say("No picture could be read from the clipboard. Copy one, and press Ctrl+V.", "fault");
    },

    async camera() {
      const signal = begin(), video = find("video");
      const wanted = { video: { facingMode: "environment", width: { ideal: 1920 } } };
      const stream = await navigator.mediaDevices?.getUserMedia(wanted).catch(() => null);
      const close = () => stream?.getTracks().forEach((track) => track.stop());
      if (signal.aborted) return close();
      if (!stream) return say("The camera could not be opened. Allow this page to use it.", "fault");
      video.srcObject = stream;
      video.classList.add("live");
      signal.addEventListener("abort", () => {
        close();
        video.classList.remove("live");
      });
    },

    capture() {
      const video = find("video"), size = { width: video.videoWidth, height: video.videoHeight };
      const canvas = Object.assign(document.createElement("canvas"), size);
      canvas.getContext("2d").drawImage(video, 0, 0);
      canvas.toBlob((frame) => frame && upload(new File([frame], "camera.jpg")), "image/jpeg", 0.95);
    },

    remove() {
      begin();
      choose("");
    },
  };

  // In a text box, copied text comes before a copied picture.
  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    const photo = [...files].find((file) => file.type.startsWith("image/"));
    const isTyping = event.target.matches?.("input[type=text], textarea") && types.includes("text/plain");
    if (!photo || isTyping || !document.getElementById("photo")?.offsetParent) return;
    event.preventDefault();
    upload(photo);
  });

  return {
    // `chosen` tells Gradio to read `czsl.photo`, which is an example's name or an upload's path.
    offerPhotos(chosen) {
      announce = chosen;
      const frame = document.getElementById("photo");
      frame.addEventListener("click", ({ target }) => actions[target.name]?.());
      frame.addEventListener("change", ({ target }) => {
        if (target.files[0]) upload(target.files[0]);
        target.value = ""; // So that the same file can be chosen again.
      });
      frame.addEventListener("dragover", (event) => event.preventDefault());
      frame.addEventListener("drop", (event) => {
        event.preventDefault();
        if (event.dataTransfer.files[0]) upload(event.dataTransfer.files[0]);
      });
      frame.closest("#photo-panel").addEventListener("click", ({ target }) => {
        const example = target.closest(".examples button");
        if (!example) return;
        begin();
        choose(example.value);
      });
    },
  };
})());
