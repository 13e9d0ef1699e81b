// A company's OpenID Connect provider on loopback. Its people are in the JSON file that it is given.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const claimsOf = (sub) => ({ sub, ...JSON.parse(readFileSync(process.argv[2]))[sub] });
// Not the library's own page, which fetches a font from the internet.
const LOGIN = `<form><label>Login <input name="login"></label><button>Continue</button></form>`;

const server = createServer().listen(0, "127.0.0.1", () => {
  // By name, so that to a browser it is another site than the hub.
  const issuer = `http://localhost:${server.address().port}`;
  const method = process.env.AUTH_METHOD ?? "client_secret_basic";
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "hub",
        client_secret: process.env.CLIENT_SECRET,
        token_endpoint_auth_method: method,
        // A native client may have any port, and a test's hub has no fixed one.
        application_type: "native",
        redirect_uris: ["http://127.0.0.1/sign-on/callback"],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    clientAuthMethods: [method],
    claims: { email: ["email", "email_verified", "xms_edov"], profile: ["name"], groups: ["groups", "roles"] },
    features: { devInteractions: { enabled: false }, userinfo: { enabled: !process.env.NO_USERINFO } },
    pkce: { required: () => true },
    findAccount: (_, accountId) =>
      claimsOf(accountId).disabled ? undefined : { accountId, claims: () => claimsOf(accountId) },
    // As hosted providers do, it gives a refresh token without asking for consent each time.
    issueRefreshToken: (_, __, code) => !claimsOf(code.accountId).no_refresh,
    rotateRefreshToken: true,
  });
  const protocol = provider.callback();

  server.on("request", async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, issuer);
    if (!pathname.startsWith("/interaction/")) return protocol(request, response);
    const accountId = searchParams.get("login");
    if (accountId === null) return response.setHeader("Content-Type", "text/html").end(LOGIN);
    if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
    const { params } = await provider.interactionDetails(request, response);
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    const consent = { grantId: await grant.save() };
    await provider.interactionFinished(request, response, { login: { accountId }, consent });
  });
  console.log(`listening ${issuer}`);
});
