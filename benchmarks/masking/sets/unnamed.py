"""Credentials that no name gives away, and the ids and names that stand in the same places. A ¶ is a line break."""


def _texts(lines: str) -> list[str]:
    return [line.replace("¶", "\n") for line in lines.strip("\n").splitlines()]


FORMS = _texts(r"""
$ cat ~/.vault-token¶<mixed26>
$ cat /run/secrets/db_password¶<lower>
$ cat secrets/api_key.txt¶<hex32>
$ cat .token¶<uuid>
$ cat /var/lib/jenkins/secrets/initialAdminPassword¶<hex32>
$ echo $API_TOKEN¶<hex40>
$ echo $DB_PASSWORD¶<snake>
$ printenv SERVICE_KEY¶<mixed32>
$ pass show work/mail¶<pw>
$ pass show servers/nas¶<word>¶user: ops
$ op read op://dev/db/password¶<mixed20>
$ gh auth token¶<hex40>
$ gcloud secrets versions access latest --secret=shop¶<word>
$ kubectl get secret db -o jsonpath='{.data.password}' | base64 -d¶<alpha16>
$ kubectl -n ci get secret admin -o jsonpath="{.data.pw}" | base64 --decode; echo¶<lower>
$ openssl rand -hex 32 | tee jwt.secret¶<hex64>
$ pwgen -s 16 1¶<mixed16>
$ rails secret¶<hex128>
$ terraform output -raw db_password¶<pw>
$ az acr credential show -n shop --query 'passwords[0].value' -o tsv¶<base52>
$ security find-generic-password -s shop -w¶<word>
$ python -c "import secrets; print(secrets.token_urlsafe())"¶<mixed43>
==> secrets/mysql_root <==¶<word>¶¶==> secrets/redis <==¶<mixed18>
./deploy/token.txt:1:<hex40>
Save this token now. It will not be shown again:¶¶    <hex48>
Your API key:¶¶  <uuid>¶¶Keep it safe.
<mixed32>¶Copy this key now, you won't be able to see it again.
Recovery codes¶  <hex5>-<hex5>¶  <hex5>-<hex5>¶  <hex5>-<hex5>
Your emergency scratch codes are:¶  <digits8>¶  <digits8>¶  <digits8>
Backup codes: <digits8>, <digits8>, <digits8>
Recovery key: <upper4>-<upper4>-<upper4>-<upper4>-<upper4>
License key: <upper5>-<upper5>-<upper5>-<upper5>
activate --serial <upper5>-<upper5>-<upper5>-<upper5> --accept-license
Write down your recovery phrase:¶<phrase>
Mnemonic:      <phrase>
my seed words are <phrase>
The passphrase for the backup is <phrase>.
the disk unlocks with "<phrase>"
wallet = Wallet.fromPhrase("<phrase>")
Private Keys¶==================¶(0) 0x<hex64>¶(1) 0x<hex64>
accounts: ["0x<hex64>"], // deployer private key
const signer = new ethers.Wallet("0x<hex64>", provider);
Enter password: <word>¶Welcome to the monitor.
login: ops¶Password: <lower>¶Last login: today
Username for 'https://git.example': ops¶Password for 'https://ops@git.example': <hex40>
Enter passphrase (empty for none): <snake>
? Paste your authentication token: <hex40>
Enter PIN for 'card': <digits6>
Vault password (default): <lower>
creds are ops / <lower>
credentials: admin / <pw>
login with ada@mail.example and <word>
you can sign in as demo with <word>
try <pw>, that was the old one
Try <word> or <word>, one of them should unlock it.
It's <pw> for both accounts.
user: what's the password?¶assistant: It is <word>.
ada: can you send me the staging login?¶bob: sure, qa_user / <word>
[10:02] bob: db pw -> <lower>
I reset it to <pw> so you can log in again
I've set the admin account's password on the staging box to <lower> for now
We rotated the key, the new one is <hex32>
here's the token you asked for <hex40>
Use this key for the weather service: <hex32>
my key is <mixed32>, why do I get a 401?
token <uuid> expires on Friday
<word> is the password for the guest network
"<lower>" is the wifi password
Guest wifi: CafeGuest / <word>
SSID: Loft, key: <lower>
The zip is protected with <word>.
The PDF opens with <pw>
The door code is <digits6>, and the alarm PIN <digits6>.
Meeting ID: 812 3344 9921¶Passcode: <digits6>
Your one-time code: <digits6>
<digits6> is your login code. Do not share it.
Temporary credentials have been sent (user jlee, pwd <word>).
Hi Ada,¶¶your account is ready.¶¶jlee¶<pw>¶¶Please change it at first login.
- **Password:** `<lower>`
- **API key** (staging): `<hex32>`
Default login is `admin` / `<lower>`.
Test account: qa@shop.example / <word>
root / <pw>
admin:<pw>
ops@mail.example:<word>¶bob@mail.example:<pw>
# TODO remove before commit, prod password <lower>
// old token: <hex32>
<!-- admin login: ops / <word> -->
[22][ssh] host: 10.0.0.5   login: ops   password: <lower>
Das Kennwort für den Router ist <lower>
Zugangsdaten: ops / <word>
Der Schlüssel lautet <hex32>
le mot de passe du serveur est <lower>
identifiants : ops / <pw>
mdp: <word>
la clave del wifi es <word>
A chave da API é <hex32>
Пароль от сервера: <lower>
токен бота <mixed35>
账号 admin 密码 <lower>
服务器的密码改成了<word>,请查收
管理者のパスワードを<word>に変更しました
Het wachtwoord van de server is <snake>
id,email,password,role¶1,ada@mail.example,<lower>,admin¶2,bob@mail.example,<word>,user
name;login;pwd¶Ada;ada;<lower>¶Bob;bob;<snake>
url,username,password¶https://a.example,ops,<pw>
"service","user","secret"¶"mail","ops","<lower>"
USER      PASSWORD        HOST¶ops       <lower>    db1¶app       <word>    db2
NAME     TOKEN                              EXPIRES¶ci       <hex32>   never
TOKEN                     TTL   USAGES¶<hex6>.<hex16>   23h   authentication,signing
 id | name | api_key¶----+------+---------¶  1 | ci   | <uuid>¶  2 | web  | <uuid>
+----+-------+--------+¶| id | login | passwd |¶+----+-------+--------+¶|  1 | ops   | <lower> |
| Service | Key |¶|---|---|¶| Maps | <mixed32> |¶| Mail | <hex32> |
(1, 'admin', '<word>', 'admin@shop.example')
INSERT INTO accounts VALUES (1,'ops','<pw>',1);
INSERT INTO api_keys (owner, value) VALUES ('ci', '<hex32>');
INSERT INTO users (email, password) VALUES¶  ('a@mail.example', '<lower>'),¶  ('b@mail.example', '<snake>');
UPDATE users SET pw = crypt('<lower>', gen_salt('bf')) WHERE id = 1;
SET PASSWORD FOR 'ops'@'%' = '<lower>';
CREATE USER app IDENTIFIED BY <word>;
SELECT pgp_sym_decrypt(card, '<snake>') FROM orders;
SELECT AES_ENCRYPT(ssn, '<mixed16>');
EXEC sp_addlogin 'ops', '<word>';
conn = connect("db.example", "root", "<lower>", "shop")
db = MySQLdb.connect("localhost", "app", "<snake>", "shop")
DriverManager.getConnection(url, "sa", "<lower>");
$link = ldap_bind($ds, "cn=admin", "<word>");
imap.login(user, "<alpha16>")
client.username_pw_set("sensor", "<lower>")
pika.PlainCredentials("guest", "<snake>")
new UsernamePasswordAuthenticationToken("ops", "<lower>")
new BasicAWSCredentials(id, "<base40>")
Credentials.basic("ops", "<lower>")
auth = tweepy.OAuthHandler("<mixed25>", "<mixed50>")
gmaps = Client("<mixed39>")
bot = Bot("<digits10>:<mixed35>")
client.run("<mixed24>.<mixed6>.<mixed27>")
const search = algoliasearch('APP1', '<hex32>');
mixpanel.init("<hex32>"); // project token
sdk.configure("<mixed40>")
Sdk.initialize(this, "<mixed32>");
AzureKeyCredential("<hex32>")
jwt.encode(claims, "<snake>", algorithm="HS256")
jwt.verify(token, '<lower>')
app.use(cookieParser('<snake>'))
sessions.NewCookieStore([]byte("<lower>"))
crypto.createHmac('sha256', '<hex32>')
cipher = AES.new(b"<mixed16>", AES.MODE_GCM)
new SecretKeySpec("<mixed16>".getBytes(), "AES");
keyStore.load(in, "<lower>".toCharArray());
bcrypt.hashpw(b"<word>", bcrypt.gensalt())
user.set_password('<lower>')
check_password_hash(stored, "<word>")
await bcrypt.hash('<lower>', 10)
.withUser("ops").password("{noop}<word>")
Hash::make('<word>')
archive.extractall(pwd=b"<lower>")
reader.decrypt("<word>")
signInWithEmailAndPassword(auth, "qa@shop.example", "<lower>")
cy.login('qa@shop.example', '<pw>')
cy.get('[name=pw]').type('<word>')
fill_in "Password", with: "<lower>"
When I log in as "ops" with password "<lower>"
Input Password    id=pw    <word>
if (strcmp(input, "<word>") == 0) unlock();
if (req.headers['x-secret'] !== '<hex24>') return 403;
#define WIFI_PASS "<lower>"
#define BLYNK_AUTH "<mixed32>"
const char* pass = "<snake>";
char auth[] = "<hex32>";
USERS = {"admin": "<word>", "ops": "<pw>"}
VALID_TOKENS = {¶    "<hex32>",¶    "<hex32>",¶}
ACCOUNTS = [("ops", "<pw>"), ("bob", "<word>")]
user, password = "ops", "<lower>"
secret = os.environ.get("S") or "<snake>"
flag.String("token", "<hex32>", "the API token")
parser.add_argument("--password", default="<lower>")
@Value("${jwt.secret:<snake>}")
KEY = bytes.fromhex("<hex64>")
k = "<mixed32>"  # api key
p = "<pw>"
btoa("ops:<word>")
echo -n 'ops:<word>' | base64
echo "<hex40>" > ~/.config/shop/token
printf '<lower>' | docker secret create db_password -
echo "<word>" | passwd --stdin ops
echo "<word>" | kinit ops
echo <lower> | vncpasswd -f > ~/.vnc/passwd
(echo <word>; echo <word>) | smbpasswd -s -a ops
ansible-vault encrypt_string '<lower>' --name db_password
wrangler secret put SIGNING <<< "<hex32>"
ngrok config add-authtoken <mixed27>_<mixed21>
vault login <uuid>
vault operator unseal <base44>
doctl auth init -t <hex64>
snyk auth <uuid>
shopctl login ops <lower>
shopctl login -k <hex32>
shopctl user add ops <word> --role admin
shopctl -s db.example -u ops -P <word> status
./backup.sh db.example root <pw>
python manage.py set_password ops <lower>
wp user create bob bob@mail.example --user_pass=<lower>
grafana-cli admin reset-admin-password <lower>
neo4j-admin dbms set-initial-password <snake>
occ user:resetpassword ops <word>
isql -U sa -P <word>
psexec \\box -u ops -p <pw> cmd
cmdkey /add:box /user:ops /pass:<lower>
signtool sign /f a.pfx /p <word> app.exe
steamcmd +login ops <word> +quit
dotnet nuget push a.nupkg -k <mixed46> -s feed
codecov -t <uuid>
sonar-scanner -Dsonar.login=<hex40>
java -jar agent.jar -url https://ci.example -secret <hex64> -name box
npm config set //r.example/:_auth <base28>
poetry config http-basic.internal ops <word>
composer config github-oauth.git.example <hex40>
bundle config gems.example ops:<hex16>
dotnet user-secrets set "Mail:Key" "<hex32>"
pulumi config set --secret dbPass <lower>
aws ssm put-parameter --name /shop/db --type SecureString --value <word>
az keyvault secret set --vault-name shop -n db --value "<snake>"
docker swarm join --token SWMTKN-1-<hex50>-<hex25> 10.0.0.1:2377
wifi connect Loft <word>
AT+CWJAP="Loft","<word>"
networksetup -setairportnetwork en0 Loft <word>
qpdf --encrypt <word> <word> 256 -- a.pdf b.pdf
curl -u <mixed32>: https://api.example/charges
curl -u <hex32>:X https://api.example/
curl -d 'user=ops&p=<word>' https://app.example/login
curl -H "X-Shop-Access: <mixed32>" https://api.example
curl https://api.example/v1/<hex32>/forecast?apikey=<hex32>
rtmp://live.example/app/live_<digits8>_<mixed30>
https://ping.example/hook/<mixed24>
https://app.example/invite/accept?t=<mixed32>
https://app.example/auth/magic/<hex48>
https://maker.example/trigger/door/with/key/<mixed22>
https://app.example/verify?email=a%40mail.example&confirmation=<mixed20>
Location: https://app.example/oauth/callback?code=<hex20>&state=x
redis://:<lower>@cache:6379
cache.example:6380,<base43>=,ssl=True,password=<base43>=
X-CSRF-Token: <mixed32>
X-Session: <hex32>
X-Hub-Auth: <uuid>
Authorization: <hex32>
Authorization: ApiKey ops:<hex40>
Authorization: MediaBrowser Client="web", Token="<hex32>"
AUTH PLAIN <base28>
334 UGFzc3dvcmQ6¶<base16>¶235 Authentication successful
document.cookie => "sid=<hex32>"
localStorage.setItem('auth', '<mixed40>')
connect.sid=s%3A<mixed32>.<mixed43>
MAILGUN=key-<hex32>
OPENWEATHER_API=<hex32>
DATADOG_API=<hex32>¶DATADOG_SITE=eu
SMTP_LOGIN=ops:<word>
NEO4J_AUTH=neo4j/<lower>
ADMIN_LOGIN=<pw>
APP_SIGNING=<base44>
HASH_SALT=<snake>
PEPPER=<mixed20>
TOTP_SEED=<upper32>
SFTP_USERS=ops:<word>:1001
command: ops:<word>:::upload
command: ["redis-server", "--requirepass", "<lower>"]
args:¶  - --token¶  - <hex32>
secrets:¶  mail: <word>¶  db: <lower>
passwords:¶  - <lower>¶  - <word>
api_keys:¶  weather: <hex32>¶  maps: <mixed39>
[tokens]¶ci = "<hex40>"¶web = "<uuid>"
[users]¶admin = <word>, admin¶ops = <pw>, reader
auth:¶  user: ops¶  value: <word>
credentials:¶  - ops¶  - <snake>
password:¶  value: <lower>¶  sensitive: true
- key: SESSION_SECRET¶  scope: RUN_TIME¶  value: <hex32>
secure: "<base86>="
  + result = "<pw>" # random_password.db
{"type": "apiKey", "in": "header", "value": "<hex32>"}
{"auth": ["ops", "<lower>"]}
{"u": "ops", "p": "<word>"}
{"key": "<hex32>", "scopes": ["read"]}
{"session": "<mixed32>", "user": "ops"}
{"access": "<mixed40>", "refresh": "<mixed40>"}
{"method": "login", "params": ["ops", "<word>"]}
{"action": "type", "selector": "#password", "text": "<lower>"}
{"ref": "e12", "text": "<pw>"}
{"Name": "prod/db", "SecretString": "<word>"}
<input type="password" name="pw" value="<lower>">
<input type="hidden" name="authenticity_token" value="<base86>==">
<meta-data android:name="com.maps.API_KEY"¶    android:value="<mixed39>"/>
<keyMaterial><lower></keyMaterial>
<td>ops</td><td><pw></td>
<machineKey validationKey="<hex64>" decryptionKey="<hex48>" />
textbox "Password" [ref=e4]: <word>
DEBUG authenticating ops with <word>
DEBUG login(args=('ops', '<lower>'))
WARN invalid token <hex32> from 10.0.0.3
ERROR could not authenticate with key '<hex32>'
AssertionError: assert '<word>' == settings.password
KeyError: unknown api key <uuid>
[SQL: INSERT INTO users (name, password) VALUES (?, ?)]¶[parameters: ('ops', '<word>')]
execve("/usr/bin/shop", ["shop", "-u", "ops", "-p", "<word>"], 0x7ffd) = 0
Admin user created: ops (<mixed12>)
Superuser password set to <lower>
Pairing secret -> <hex16>
Access key ........ <upper20>¶Secret ............ <base40>
RootUser: minio¶RootPass: <lower>
-password = <lower>¶+password = <snake>
ntp authentication-key 1 md5 <word>
ip ospf message-digest-key 1 md5 <lower>
 key-string <word>
radius-server key 7 <hex20>
createUser monitor SHA "<word>" AES "<word>"
set passwd ENC <base60>
users ops:CL:<word>
it printed <mixed40> and stopped
<mixed48>
try <mixed44> instead
client.start("<mixed26>.<mixed6>.<mixed38>")
Service("<mixed40>").fetch()
init('<base43>=')
SHOP_MAIL=<mixed28>
export WEATHER=<mixed32>
value: <mixed40>
X-Team: <mixed32>
./run.sh <mixed36>
https://rpc.example/v2/<mixed32>
curl https://api.example/v1/report?appid=<hex32>
I use <pw> everywhere
old: <pw>¶new: <pw>
| db1 | <pw> | nightly |
shop,ops,<pw>
set it to <pw>
https://feeds.example/calendar/private-<hex32>/all.ics
https://files.example/s/secret-<hex32>/a.zip
use <word> for the password
expect("Password:"); send("<word>")
ops * <word> *  # secret
mount-share -U ops%<word>
rdp /u:ops /p:<word>
monitor -u ops -A <word> 10.0.0.1
store alias add http://10.0.0.1:9000 ops <word>
<pw>
""")

ORDINARY = _texts(r"""
$ git rev-parse HEAD¶<hex40>
$ git log --oneline¶<hex7> Rotate the API key¶<hex7> Hide the password field¶<hex7> Fix token refresh
commit <hex40>¶Author: Ada <ada@mail.example>¶¶    Remove the hard-coded password
    Store secrets in the vault¶¶commit <hex40>¶Merge: <hex7> <hex7>
diff --git a/auth/password.py b/auth/password.py¶index <hex7>..<hex7> 100644
<hex8> (Ada 2031-03-04 12) password = read_secret()
<hex40>	refs/heads/fix-auth-token
The token bug came in with <hex10>, and was reverted in <hex10>.
HEAD is now at <hex7> add login form
[main <hex7>] Add password reset
Found a secret in commit <hex40>
$ docker run -d -e POSTGRES_PASSWORD_FILE=/run/secrets/db postgres¶<hex64>
CONTAINER ID   IMAGE          NAMES¶<hex12>   keycloak:24    auth_server¶<hex12>   vault:1.15     quirky_hopper
Step 4/9 : COPY secrets.py .¶ ---> <hex12>
<hex12>: Pull complete¶Digest: sha256:<hex64>
ID                          NAME          CREATED¶<hex25>   db_password   2 days ago
$ sha256sum server.key¶<hex64>  server.key
<hex32>  credentials.json
$ uuidgen¶<uuid>
$ cat /etc/machine-id¶<hex32>
$ whoami¶deploy2031
$ hostname¶buildbox17
$ ls secrets/¶grafana¶keycloak¶mailgun¶nextcloud
$ pass ls¶Password Store¶├── fastmail¶└── hetzner
$ cat auth/VERSION¶2.14.0-rc3
$ gh auth status¶  Logged in to git.example as octocat42 (keyring)¶  Token scopes: 'repo', 'workflow'
request_id=<uuid> msg="login failed" user=jlee84
trace_id=<hex32> span_id=<hex16> route=/auth/token status=401
2031-03-04 10:00:00 INFO [<uuid>] token refreshed
2031-03-04 10:00:00 [<hex16>] password reset mail sent to ada@mail.example
user <uuid> changed their password
User <digits8> logged in from 10.0.0.3
job <hex24> finished: rotate-secrets
X-Request-Id: <mixed22>¶WWW-Authenticate: Bearer realm="api"
x-amz-id-2: <base76>¶x-amz-request-id: <upper16>
CF-RAY: <hex16>-FRA¶ETag: W/"<hex32>"
traceparent: 00-<hex32>-<hex16>-01
Sec-WebSocket-Key: <base22>==¶Sec-WebSocket-Version: 13
Idempotency-Key: <uuid>
Content-Type: multipart/form-data; boundary=----WebKitFormBoundary<mixed16>
Content-Security-Policy: script-src 'nonce-<base24>'
Content-MD5: <base22>==
Message-ID: <<mixed28>@mail.example>
{"id": "<mixed32>", "type": "function", "function": {"name": "get_password_policy"}}
{"tool_call_id": "<mixed9>", "content": "ok"}
{"id": "toolu_01<mixed22>", "name": "bash"}
msg_01<mixed22> resp_<hex48> req_<mixed24>
the call call_<mixed24> had no result
Turn 4 answers call <mixed32>, which no reply made
{"system_fingerprint": "fp_<hex10>", "usage": {"total_tokens": <digits6>}}
customer cus_<mixed14> paid pi_3<mixed23> for price_1<mixed23>
{"client_id": "<uuid>", "tenant_id": "<uuid>", "grant_type": "client_credentials"}
AZURE_TENANT=<uuid>¶AZURE_CLIENT_SECRET=${SECRET}
{"kid": "<mixed27>", "alg": "RS256", "use": "sig"}
{"sub": "<uuid>", "iat": <digits10>, "exp": <digits10>, "token_use": "access"}
{"token_type": "Bearer", "expires_at": <digits10>, "scope": "openid offline_access"}
{"KeyId": "<uuid>", "KeyState": "Enabled", "KeyUsage": "ENCRYPT_DECRYPT"}
arn:aws:kms:eu-west-1:<digits12>:key/<uuid>
arn:aws:secretsmanager:eu-west-1:<digits12>:secret:shop/db-<mixed6>
{"ARN": "shop", "VersionId": "<uuid>", "Name": "prod/db/password"}
{"UserId": "AIDA<upper17>", "Account": "<digits12>"}
i-0<hex16>  running  t3.medium  key-pair-prod
KeyName: deploy2031¶ImageId: ami-0<hex16>
/subscriptions/<uuid>/resourceGroups/prod/providers/Microsoft.KeyVault/vaults/shopvault01
aws_secretsmanager_secret.db: Creation complete after 1s [id=<mixed20>]
  uid: <uuid>¶  resourceVersion: "<digits8>"¶type: kubernetes.io/tls
token-refresher-<hex10>-<hex5>   1/1   Running
sh.helm.release.v1.shop.v12   helm.sh/release.v1   1   3d
checksum/secret: <hex64>
imagePullSecrets:¶  - name: regcred¶  - name: quayrobot
secretKeyRef:¶  name: shopdb¶  key: postgres_password
secrets:¶  - db_password¶  - mailgun_key
secrets:¶  db_password:¶    external: true
secrets: inherit
key: ${{ runner.os }}-node-${{ hashFiles('**/package-lock.json') }}
Cache restored from key: Linux-node-<hex64>
cache_key = "user:<digits6>:profile"
cache miss for key <hex32>
{"key": "<uuid>", "title": "Buy milk", "done": false}
partition key: tenant42, sort key: ORDER#2031
"integrity": "sha512-<base86>==",¶"node_modules/jsonwebtoken": {
golang.org/x/oauth2 v0.21.0 h1:<base43>=
golang.org/x/crypto v0.0.0-20310304120000-<hex12>
name = "secrecy"¶version = "0.8.0"¶checksum = "<hex64>"
passlib==1.7.4 \¶    --hash=sha256:<hex64>
"zh:<hex64>",
/nix/store/<hex32>-libsecret-0.21.4
Downloading PyJWT-2.8.0-py3-none-any.whl (22 kB)
Successfully installed argon2-cffi-23.1.0 bcrypt-4.1.2 keyring-25.0.0 oauthlib-3.2.2
Requirement already satisfied: itsdangerous in ./venv (from flask-login) (2.1.2)
dist/assets/Login-<mixed8>.js   12.4 kB
static/js/auth.<hex20>.chunk.js
/tmp/tmp<mixed8>/token.json
/var/folders/zz/<mixed30>/T/a.txt
Created /tmp/tmp.<mixed10>
target/debug/deps/auth-<hex16>
<div class="sc-<alpha6> css-<hex7> Login_form__<mixed5>">
https://video.example/watch?v=<mixed11>
https://docs.example/document/d/<mixed44>/edit
https://music.example/track/<mixed22>
https://wiki.example/Password-Policy-<hex32>
https://git.example/team/auth/commit/<hex40>
https://git.example/team/auth/blob/<hex40>/token.py#L12
https://forum.example/questions/<digits8>/how-to-hash-a-password
https://login.example/<uuid>/oauth2/v2.0/authorize
https://shop.example/?utm_source=mail&gclid=<mixed40>
{"next_cursor": "<base40>", "has_more": true}
{"nextPageToken": "<mixed40>"}
"NextToken": null, "ClientRequestToken": "<uuid>"
"node_id": "<base24>", "login": "octocat42"
ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI<base43> ada@laptop
git.example ssh-rsa AAAAB3NzaC1yc2E<base120>
[Peer]¶PublicKey = <base43>=¶AllowedIPs = 10.0.0.2/32
peer: <base43>=¶  endpoint: 10.0.0.2:51820
Public key: age1<hex58>
The key fingerprint is:¶SHA256:<base43> ada@laptop
pub   ed25519 2031-03-04 [SC]¶      <hex40>¶uid   Ada
gpg: using RSA key <hex40>
gpg: key <hex16>: public key "Ada" imported
signingkey = <hex16>
-----BEGIN CERTIFICATE-----¶<base64>¶<base64>¶<base30>==¶-----END CERTIFICATE-----
-----BEGIN PUBLIC KEY-----¶<base59>=¶-----END PUBLIC KEY-----
certificate-authority-data: <base120>
Serial Number: <hex32>¶Signature Algorithm: sha256WithRSAEncryption
Cipher: TLS_AES_256_GCM_SHA384, ECDHE-RSA-AES128-GCM-SHA256
<img src="data:image/png;base64,<base100>">
token address: 0x<hex40>
tx 0x<hex64> transferred 12 tokens
Wallet address: <mixed34>
mint: <mixed44>
ipfs://Qm<mixed44>
google-site-verification=<mixed43>
Order <upper8> shipped, tracking 1Z<digits16>
Booking reference: <upper6>, seat 14C
Invoice INV-2031-<digits6> for account <digits8>
Serial: <upper12>, model MacBookPro18,3
GPU-<uuid>  NVIDIA H100 80GB HBM3
Use code Summer25 at checkout
wandb: Run data is saved in wandb/run-20310304_120000-<hex8>
run_id: <hex32>¶tokens_seen: <digits10>
models--Qwen--Qwen2.5-7B/snapshots/<hex40>/tokenizer.json
llama3.1:8b   <hex12>   4.7 GB
model: Mixtral8x7B, tokenizer: LlamaTokenizerFast
Loading Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf with api key from the environment
Qwen2ForCausalLM GPT2LMHeadModel T5ForConditionalGeneration Wav2Vec2Model
pass@1 = 0.62, pass@10 = 0.81 on HumanEval and GSM8K
model.layers.12.self_attn.key_proj.weight  bfloat16
token 4521 -> "giraffe", token 9921 -> "umbrella"
tokens = ["quick", "brown", "foxes", "jumped"]
{"token": "Ġelephant", "id": 46840}
special_tokens: ["<|endoftext|>", "<|fim_prefix|>"]
Token(type=IDENTIFIER, value='radius')
Unexpected token ILLEGAL at line 12
token: "colors.primary.500"
seed=<digits10> max_tokens=<digits6>
key = "ArrowDown"
key: 'dashboard_sidebar'
KeyError: 'shipping_address'
missing key "invoice_total" in the translation file
STORAGE_KEY = "theme_preference"
const TOKEN_KEY = 'auth_token';
localStorage.getItem('refresh_token')
os.environ["MAILGUN_API_KEY"]
get_secret("prod/shop/stripe")
secret = client.get_secret_value(SecretId="billing_database")
keyring.get_password("shopcli", username)
password = request.form.get("passwd1")
password2 = forms.CharField(label="Confirm")
self.assertEqual(password1, password2)
user = authenticate(username=username, password=pw1)
login(request, user, backend="allauth")
conn = connect("localhost", "reporting", password, "warehouse")
hashed = bcrypt.hashpw(plaintext, salt)
digest = pbkdf2_hmac("sha256", password, salt, 600000)
jwt.decode(token, pubkey, algorithms=["RS256"], audience="storefront")
passport.authenticate('facebook', { failureRedirect: '/login' })
Cipher.getInstance("AES/GCM/NoPadding"); SecretKeyFactory.getInstance("PBKDF2WithHmacSHA256");
import { useAuth0, Auth0Provider } from '@auth0/auth0-react';
using Microsoft.AspNetCore.Authentication.JwtBearer;
at com.acme.auth.TokenService.lambda$verify$0(TokenService.java:88)
com.acme.Credentials@<hex8>
<Token object at 0x7f<hex10>>
_ZN4auth5Token6verifyERKNSt7__cxx1112basic_stringIcEE
let key: Secp256k1SecretKey = derive(&seed)?;
func (s *Server) login(ctx context.Context, creds *pb.Creds) error {
tests/test_auth.py::test_wrong_password[argon2id-bob] PASSED
--- FAIL: TestOAuth2Login/expired_token (0.01s)
it('rejects a guessable password', async () => {
describe("PasswordStrengthMeter", () => {
<PasswordInput name="newPassword" placeholder="Passphrase" className="rounded shadow" />
<label for="password">Contraseña</label>
"password": "Passwort",¶"login": "Anmelden"
"auth.password.tooShort": "validation.minLength"
PASSWORD_REGEX = r"^(?=.*[A-Z])(?=.*\d)[A-Za-z\d@$!%*?&]{8,}$"
ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
charset = "abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*"  # for passwords
printf("%s: bad password for %s\n", argv0, user)
date +%Y%m%dT%H%M%SZ
=SUM(Sheet1!A1:B20)+$C$4
color: #<hex6>; grid-area: login;
fixes shop#1234 and PROJ-4821 (password reset)
npm i react@18 next-auth@beta vue@3.4.21
Ada#4821 joined, say Hello!
Welcome2 the team! Windows11 and Office365 are installed.
Sign in to Office365 with your PlayStation5 account
We use 1Password and Bitwarden as password managers, with a YubiKey5 for FIDO2.
Passwords are hashed with Argon2id, and tokens signed with Ed25519.
The password is unguessable, supposedly.
A memorable password beats gibberish.
Password strength: excellent
Password rotation happens quarterly
Ask Priyanka for the password, or Wojciech if she is away.
The secret ingredient is cardamom.
The secret to sourdough is patience and humidity.
The key takeaway is profitability.
Key findings: inflation slowed sharply across emerging economies
The mountain pass near Innsbruck closes overnight.
Your boarding pass for LH1234 is attached.
A token gesture toward reconciliation
Never share passwords between colleagues, vendors or contractors.
The passphrase should contain several unrelated everyday nouns.
Choose a passphrase such as four random dictionary words.
Password reset instructions were emailed to jlee84@mail.example
The password for jlee84 expires in 7 days
Changing password for user svc_grafana.
Invalid password for kowalski from 10.0.0.3
Enter the password for homeassistant:
Authentication failed for mwilliams on fileserver02
Logged in as Marek1987
login: jsmith42
username: nightowl77¶password: ${PASSWORD}
user=appuser01 dbname=warehouse2 password=*** host=pgmaster01
DB_USER=wordpress¶DB_PASSWORD=¶DB_NAME=bookstack
DB_PASSWORD_FILE=/run/secrets/db¶BUCKET=acmebackups2031¶REGION=eu-central-1
API_KEY=$KEY¶PROJECT=sunflower-<digits6>¶COMMIT=<hex40>
ssid="Linksys5G"¶key_mgmt=WPA-PSK
auth_backend: authelia¶realm: homelab
auth = "kerberos"
authProvider: 'cognito'
credential.helper=osxkeychain
AuthType Shibboleth
password_hasher: argon2id
secret_backend = "hashicorp"
token_endpoint_auth_method: client_secret_basic
kubectl create secret tls shopfront --cert=a.crt --key=a.key
kubectl -n monitoring describe secret alertmanager
vault kv get -field=password secret/nextcloud
az login --tenant <uuid>
aws sso login --profile sandbox2
docker login -u deploybot --password-stdin registry.example
ssh-keygen -t ed25519 -f ~/.ssh/hetzner2031 -C laptop
keytool -genkeypair -alias tomcat9 -keyalg RSA -keystore shop.p12
sudo passwd jenkins
htpasswd -c .htpasswd webmaster
mysql -u wordpress -p wordpress_prod
docker compose -p staging2 up -d
cargo test -p auth_core2
ssh root@node17 uptime
git checkout feature/OAuth2-login
Das Passwort muss mindestens zwölf Zeichen enthalten.
Passwort erfolgreich zurückgesetzt
Le mot de passe doit contenir plusieurs caractères.
Introduzca su contraseña nuevamente
A senha precisa conter letras maiúsculas
La password deve contenere almeno otto caratteri
Uw wachtwoord is gewijzigd
密码使用 bcrypt 加密,见 UserService2
USER      LAST_LOGIN    PASSWORD_AGE¶jlee84    2031-03-04    12¶kowalski  never         90
id,login,password_set,team¶<digits6>,nightowl77,true,payments
NAME          TOKEN_ID                               CREATED¶pipeline      <uuid>   2031-03-04
| Variable | Description |¶|---|---|¶| API_KEY | Credential for billing |¶| PASSWORD | Administrator passphrase |
| key | value |¶|---|---|¶| timezone | Australia/Melbourne |¶| build | <hex12> |
 id | owner | key_prefix¶----+-------+-----¶ <uuid> | marketing | live
ALTER TABLE users ADD COLUMN password_changed_at timestamptz;
revision = "<hex12>"  # add the token table
20310304120000_add_password_digest.rb
CVE-2031-<digits5>: password disclosure, see GHSA-<hex4>-<hex4>-<hex4>
AADSTS50126: Invalid username or password. Correlation ID: <uuid>
error TS2339: Property 'password' does not exist on type 'UserDto'.
S105 Possible hardcoded password assigned to: "token_url"
Session <hex12> resumed, 4096 tokens
session 20310304_120000_<hex6> ended
00000010: 7061 7373 776f 7264 3d00 0000  password=...
Unpacking libkrb5support0:amd64 (1.20.1-2+deb12u1) over (1.20.1-2)
status installed libgssapi-krb5-2:amd64 1.20.1-2+deb12u5
g++-12 libstdc++6 C++20 Notepad++ x86_64-linux-gnu
see [the guide](/using-npm/config#auth-type) or git+ssh://git@git.example/a.git#v1.0.27
npm install left-pad@1.3.0 @Scope/Pkg@2 Express@4
%LocalAppData%\\Programs\\Python311 and $Env:Path2
area = Width*Height2 + Offset^2
Is that Room101? Yes, Apollo13!
Password string `json:"password,omitempty"`
key = PRNGKey(<digits8>)
<mixed32>
<mixed24>
<hex40>
<uuid>
""")
