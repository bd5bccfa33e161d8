// The forms that record a result's final diagnosis.
import { asProblem, call } from "./server.js";

export function offerDiagnosis(form, model, idOf) {
  const [select, status, button] = ["select", "[role=status]", "button"].map((name) => form.querySelector(name));
  select.replaceChildren(select.options[0], ...model.classes.map((name) => new Option(name)));
  form.hidden = false;
  form.oninput = () => (status.textContent = "");
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      const body = JSON.stringify({ id: idOf(), diagnosis: select.value });
      const { diagnosis } = await call(`v1/models/${model.name}:diagnosis`, { body });
      status.textContent = `Recorded: ${diagnosis}. To correct it, record another.`;
    } catch (error) {
      const problem = asProblem(error);
      status.textContent = `Not recorded. ${problem.isOfFile ? "No result of this model has that id." : problem.message}`;
    }
    button.disabled = false;
  };
}
