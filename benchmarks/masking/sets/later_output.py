"""More output of an agent's tools."""

FORMS = [
    "PAPERLESS_DBPASS=<lower>",
    "WEBUI_SECRET_KEY=<snake>",
    "GF_SECURITY_ADMIN_PASSWORD=<digits8>",
    "TS_AUTHKEY=<mixed28>",
    "MQTT_CREDS=ops:<lower>",
    "APPLICATIONINSIGHTS_CONNECTION_STRING=InstrumentationKey=<uuid>;IngestionEndpoint=https://in.example",
    "NEW_RELIC_LICENSE=<hex40>",
    "SSHPASS=<word> sshpass -e ssh ops@box.example",
    'DOCKER_AUTH_CONFIG=\'{"auths":{"r.example":{"auth":"<base24>"}}}\'',
    "[general]\nsecret=<lower>\ncontext=default",
    "client nas {\n\tipaddr = 10.0.0.4\n\tsecret = <word>\n}",
    'ops Cleartext-Password := "<lower>"',
    "config wifi-iface\n\toption ssid 'home'\n\toption key '<word>'",
    "neighbor 10.0.0.2 password <word>",
    "crypto isakmp key <word> address 10.0.0.2",
    "# client server secret addresses\nops * <word> *",
    '"app" "md5<hex32>"',
    "gitlab_rails['smtp_password'] = \"<lower>\"",
    "$cfg['blowfish_secret'] = '<mixed32>';",
    "xpack.security.http.ssl.keystore.secure_password: <word>",
    '<connectionStrings><add name="a" connectionString="Data Source=db;uid=sa;pwd=<lower>"/></connectionStrings>',
    '[[runners]]\n  name = "box"\n  token = "<mixed20>"',
    'registration_shared_secret: "<pw>"',
    "<AccessKeyId>a</AccessKeyId><SecretAccessKey><base40></SecretAccessKey>",
    "- htpasswd: name=ops password=<lower>",
    "INFO  Created admin account: admin / <mixed16>",
    "Your new root password: <alpha12>",
    "The WebUI administrator password was not set. A temporary password is provided for this session: <mixed9>",
    "Key                Value\n---                -----\ntoken              <mixed26>\ntoken_duration     768h",
    "psycopg2.OperationalError: invalid dsn: dbname=shop user=ops password=<word>",
    "Sec-WebSocket-Protocol: bearer, <mixed32>",
    "x-functions-key: <mixed28>",
    "Sending form data: {'login': 'ops', 'pass': '<lower>'}",
    "setup code: <digits8>",
    "  601  influx setup -u ops -p <word> -o home -f",
    "  602  useradd -m -p <word> ops",
    "  603  smbpasswd -a ops <<< '<word>'",
    "  604  wpa_passphrase home <word>",
    "  605  heroku config:set SESSION_KEY=<hex32>",
    "  606  security add-generic-password -a ops -s shop -w <word>",
    "  607  plink -ssh ops@box.example -pw <word>",
    "  608  http :8000/login username=ops password=<lower>",
    "  609  twine upload -u ops -p <word> dist/*",
    "  610  git config --global github.token <hex40>",
    'ftp = FTP("ftp.example", "ops", "<word>")',
    'ssh.connect("box.example", username="ops", password="<lower>")',
    'driver = GraphDatabase.driver(uri, auth=basic_auth("neo4j", "<lower>"))',
    'client = Twilio("AC01", "<hex32>")',
    'Fernet(b"<base43>=")',
    'hmac.new(b"<mixed24>", body, "sha256")',
    'User.objects.create_superuser("ops", "ops@mail.example", "<word>")',
    'props.put("mail.password", "<lower>");',
    'child.expect("assword:")\nchild.sendline("<word>")',
    '{"result": "{\\"stdout\\": \\"DB_PASSWORD=<lower>\\\\nPORT=1\\"}"}',
    '{"username": "ops", "newPassword": "<phrase>"}',
    '{"env": [{"key": "STRIPE_SECRET", "value": "<lower>"}]}',
    "https://tiles.example/a.png?apiKey=<alpha20>",
    "sftp://ops:<pw>@files.example/in",
    "https://calendar.example/ical/ops/private-<hex32>/basic.ics",
    "ssh in as root, pw is <word>",
    "the password for the NAS is <lower>, thanks",
    "A senha do banco é <word>",
    "La password è <word>",
    "Логин: ops, пароль <word>",
    "数据库密码为<word>",
]

# Each line is tried by itself.
ORDINARY = """\
KEYCLOAK_REALM=production
AUTH_LDAP_SERVER_URI=ldap://directory01.example
JWT_ALGORITHM=HS256
CACHE_KEY=homepage
SESSION_DRIVER=database
PASSWORD_HASHERS=argon2
Last login: Tue Mar  4 10:00:00 2031 from laptop01
login: session opened for user deploy2031 by (uid=0)
pam_unix(sshd:auth): authentication failure; rhost=scanner01
wifi0: associated with HomeNetwork5G
Login Succeeded
password changed for ada
The password was rejected.
If the password is compromised, rotate it.
My password is too short
Password: ********
Authenticated as ada2031 on server01
3e984a2 Fix the password reset for 0f8fad5bd9cb
fix(auth): see commit 3e984a2f1c0b7d6e5a4938271605f4e3d2c1b0a9
auth-service-7d9f8b6c5d-x7k2p   1/1   Running   0   3d
arn:aws:iam::123456789012:role/Credentials2031Reader
src/auth/Login2FactorForm.tsx:12:  const password = usePassword();
class OAuth2PasswordBearer(OAuth2):
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC
secret_key = Ed25519PrivateKey.generate()
password = hashed_password
password = credentials.password
api_key = None if offline else load_key()
if token == "identifier":
assert password != "", "password is empty"
func Login(user string, password string) error {
SELECT id, password FROM users WHERE email = $1;
password_hash TEXT NOT NULL,
secretName: grafana-admin
kind: SecretProviderClass
auth: {enabled: true, provider: oidc}
seed: 42
pin = Pin(25, Pin.OUT)
Set the password to continue.
| Login | Windows10 | passed |
Passwort vergessen?
Olvidé mi contraseña
请输入密码
git@git.example:team/auth2031.git
react-dom@npm:18.2.0
12:30:01@worker1 started
""".splitlines()
