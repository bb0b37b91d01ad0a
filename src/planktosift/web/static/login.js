// The page that prompts for the token. It is served without authentication, so it imports nothing.
const submitQuery = (query) => location.replace(`/${query}`);

// A browser does not send the URL fragment, so a token that contains "#" is sent again, percent-encoded.
if (location.search.includes("token=") && location.href.includes("#")) {
  submitQuery(location.href.slice(location.href.indexOf("?")).replaceAll("#", "%23"));
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  submitQuery(`?token=${encodeURIComponent(document.querySelector("input").value)}`);
};
