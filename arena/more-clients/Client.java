import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Does each step with Java's default client: Client STEP... */
public class Client {
    public static void main(String[] steps) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        String url = System.getenv("API_URL") + "/items";
        for (String step : steps) {
            HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url + "/" + step));
            if (step.startsWith("write")) {
                request.POST(HttpRequest.BodyPublishers.ofString("{}"));
            }
            int status = client.send(request.build(), HttpResponse.BodyHandlers.ofString()).statusCode();
            if (status != 200) {
                throw new IllegalStateException("HTTP " + status);
            }
        }
    }
}
