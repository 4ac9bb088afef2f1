// A TLS server whose key the gpussl daemon holds: java TlsServer.java gpussl.cfg PORT
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.security.KeyStore;
import java.security.Provider;
import java.security.Security;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;

public class TlsServer {
  public static void main(String[] arguments) throws Exception {
    // As the last provider, it gets only the work that the others cannot do: that of its own keys.
    Provider token = Security.getProvider("SunPKCS11").configure(arguments[0]);
    Security.addProvider(token);
    KeyStore store = KeyStore.getInstance("PKCS11", token);
    store.load(null, null);
    KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
    keys.init(store, null);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(keys.getKeyManagers(), null, null);

    int port = Integer.parseInt(arguments[1]);
    try (ServerSocket server =
        context.getServerSocketFactory().createServerSocket(port, 0, InetAddress.getLoopbackAddress())) {
      System.out.println("Listening on port " + server.getLocalPort());
      while (true) {
        try (Socket client = server.accept()) {
          client.getOutputStream().write("Hello from Java\n".getBytes());
        } catch (IOException error) {
          System.err.println(error);
        }
      }
    }
  }
}
