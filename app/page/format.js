export function formatPercentage(probability) {
  if (probability > 0 && probability < 0.001) return "<0.1%";
  if (probability > 0.999 && probability < 1) return ">99.9%";
  return `${(100 * probability).toFixed(1)}%`;
}

// Converts an identifier such as "icu_mortality" to "ICU mortality".
export function formatLabel(identifier) {
  const text = identifier.replaceAll("_", " ").replace(/\b(icu|bmi)\b/g, (acronym) => acronym.toUpperCase());
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export const formatAttribution = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
export const formatDate = (timestamp) => timestamp.trim().slice(0, 10);
export const formatCount = (count) => count.toLocaleString("en");
