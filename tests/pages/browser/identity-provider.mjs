// A real OpenID provider. Its sign-in page is ours, since the built-in one loads a font from elsewhere.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, secret, callback] = process.argv.slice(2);
const groups = { ada: ["eng", "all"], sam: ["sales"] };
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "console", client_secret: secret, redirect_uris: [callback] }],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  renderError: (context, error) => (context.body = error),
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: groups[sub] }),
  }),
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><label>User <input name="user"></label><button>Continue</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("user");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? interact : serve)(request, response))
  .listen(Number(port), "127.0.0.1", () => console.log("Listening"));
