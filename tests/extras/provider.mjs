// A real OAuth2 server. It prints a refresh token, which it rotates on each use and revokes if one is used twice.
import { createPublicKey } from "node:crypto";
import Provider from "oidc-provider";

const [port, secret, ...keys] = process.argv.slice(2);
const client = { grant_types: ["client_credentials", "refresh_token"], redirect_uris: [], response_types: [] };
const jwks = { keys: keys.map((pem, n) => ({ ...createPublicKey(pem).export({ format: "jwk" }), kid: `key-${n}` })) };
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    ...["client_secret_basic", "client_secret_post"].map((method) => ({
      ...client, client_id: method, client_secret: secret, token_endpoint_auth_method: method,
    })),
    { ...client, client_id: "private_key_jwt", token_endpoint_auth_method: "private_key_jwt", jwks },
  ],
  features: { clientCredentials: { enabled: true }, introspection: { enabled: true } },
  scopes: ["offline_access", "hooks"],
  rotateRefreshToken: true,
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
});

const owner = { accountId: "owner", clientId: "client_secret_basic" };
const grant = new provider.Grant(owner);
grant.addOIDCScope("offline_access hooks");
const first = new provider.RefreshToken({ ...owner, grantId: await grant.save(), scope: "offline_access hooks", gty: "authorization_code" });
const token = await first.save();
provider.listen(Number(port), "127.0.0.1", () => console.log(`Refresh token ${token}`));
