// A product's use of Svix's Java SDK. The endpoint refuses once, then echoes its request.
import com.svix.*;
import com.svix.api.*;
import com.svix.exceptions.ApiException;
import com.svix.models.*;
import java.net.URI;
import java.net.http.HttpHeaders;
import java.time.OffsetDateTime;
import java.util.*;

public class Tour {
    public static void main(String[] arguments) throws Exception {
        SvixOptions options = new SvixOptions();
        options.setServerUrl(arguments[0]);
        Svix svix = new Svix(arguments[1], options);
        String uid = arguments[3];
        OffsetDateTime since = OffsetDateTime.now().minusMinutes(1);

        ApplicationOut app = svix.getApplication().getOrCreate(new ApplicationIn().name("Acme").uid(uid));
        svix.getEventType().create(new EventTypeIn().name(uid).description("Paid"));
        svix.getEndpoint().create(uid, new EndpointIn().url(new URI(arguments[2])).uid("main").filterTypes(Set.of(uid)));
        EndpointOut endpoint = svix.getEndpoint().patch(uid, "main", new EndpointPatch().description("Main"));
        assert endpoint.getFilterTypes().equals(Set.of(uid));

        // This SDK sends every payload as a raw one.
        MessageIn paid = new MessageIn().eventType(uid).eventId("order.1").payload("{\"total\": 1.10}");
        MessageOut message = svix.getMessage().create(app.getId(), paid);
        MessageAttemptListByMsgOptions succeeded = new MessageAttemptListByMsgOptions();
        succeeded.setStatus(MessageStatus.SUCCESS);
        List<MessageAttemptOut> attempts = List.of();
        for (; attempts.isEmpty(); Thread.sleep(50)) {
            attempts = svix.getMessageAttempt().listByMsg(uid, "order.1", succeeded).getData();
        }
        String[] echo = attempts.get(0).getResponse().split("\\|");
        Map<String, List<String>> headers =
                Map.of("svix-id", List.of(echo[0]), "svix-timestamp", List.of(echo[1]), "svix-signature", List.of(echo[2]));
        new Webhook(svix.getEndpoint().getSecret(uid, "main").getKey()).verify(echo[3], HttpHeaders.of(headers, (a, b) -> true));
        assert echo[0].equals(message.getId()) && echo[3].equals("{\"total\": 1.10}") : Arrays.toString(echo);

        MessageListOptions recent = new MessageListOptions();
        recent.setAfter(since);
        assert svix.getMessage().list(uid, recent).getData().get(0).getPayload().toString().contains("total");
        assert svix.getEndpoint().getStats(uid, "main").getSuccess() == 1;
        svix.getEndpoint().recover(uid, "main", new RecoverIn().since(since));
        svix.getAuthentication().appPortalAccess(uid, new AppPortalAccessIn());
        svix.getApplication().delete(uid);
        try {
            svix.getApplication().get(app.getId());
        } catch (ApiException refusal) {
            assert refusal.getCode() == 404;
            System.out.println("Toured");
        }
    }
}
