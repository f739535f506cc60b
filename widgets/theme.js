// Follows the light or dark theme of JupyterLab, Voila or VS Code, and elsewhere that of the system.

const systemDark = () => matchMedia("(prefers-color-scheme: dark)");

function hostTheme() {
  const { dataset, classList } = document.body;
  if (dataset.jpThemeLight) return dataset.jpThemeLight === "false" ? "dark" : "light";
  if (classList.contains("vscode-dark") || classList.contains("theme-dark")) return "dark";
  if (classList.contains("vscode-light") || classList.contains("theme-light")) return "light";
  return systemDark().matches ? "dark" : "light";
}

/** The user's own choice holds until the host's theme next changes. */
export function followTheme(store, signal) {
  let last = null;
  const check = () => hostTheme() !== last && store.setTheme((last = hostTheme()));
  const observer = new MutationObserver(check);
  observer.observe(document.body, { attributeFilter: ["class", "data-jp-theme-light"] });
  systemDark().addEventListener("change", check, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  check();
}
