const reference = document.getElementById("reference");
const root = document.documentElement;
root.classList.toggle("dark-mode", root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
SwaggerUIBundle({ domNode: reference, url: reference.dataset.url, validatorUrl: null, deepLinking: true });
