// Small helpers, and the buttons that copy a text.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Makes an element. A child that is a string becomes text, and never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Over plain HTTP there is no clipboard API, so this copies a selection.
function copyBySelection(text, button) {
  const field = element("textarea", { value: text, className: "unseen" });
  button.after(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  button.focus();
  return isCopied;
}

function copyOnClick(button, getText) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    let isCopied = true;
    try {
      await navigator.clipboard.writeText(getText());
    } catch {
      isCopied = copyBySelection(getText(), button);
    }
    button.textContent = isCopied ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = label), 2000);
  });
  return button;
}

function copyButton(label, getText) {
  return copyOnClick(element("button", { type: "button", ariaLive: "polite" }, label), getText);
}
