
/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!40101 SET @OLD_CHARACTER_SET_RESULTS=@@CHARACTER_SET_RESULTS */;
/*!40101 SET @OLD_COLLATION_CONNECTION=@@COLLATION_CONNECTION */;
/*!50503 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
/*!40111 SET @OLD_SQL_NOTES=@@SQL_NOTES, SQL_NOTES=0 */;
DROP TABLE IF EXISTS `items`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `items` (
  `id` int NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `items` WRITE;
/*!40000 ALTER TABLE `items` DISABLE KEYS */;
/*!40000 ALTER TABLE `items` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_inbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_inbox` (
  `consumer` varbinary(255) NOT NULL,
  `message_key` varbinary(255) NOT NULL,
  `handled_at` datetime(6) NOT NULL,
  PRIMARY KEY (`consumer`,`message_key`),
  KEY `by_age` (`consumer`,`handled_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_inbox` WRITE;
/*!40000 ALTER TABLE `surehop_inbox` DISABLE KEYS */;
INSERT INTO `surehop_inbox` VALUES (0x62696C6C696E67,0x68616E646C6564,'2026-12-26 11:52:29.000000');
/*!40000 ALTER TABLE `surehop_inbox` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `body` longblob NOT NULL,
  `message_id` varchar(255) NOT NULL DEFAULT (uuid()),
  `content_type` varchar(255) DEFAULT NULL,
  `headers` mediumtext,
  `properties` text,
  `mandatory` tinyint(1) NOT NULL DEFAULT '1',
  `ordering_key` varchar(255) DEFAULT NULL,
  `deliver_at` datetime(6) DEFAULT NULL,
  `timer_key` varbinary(1020) DEFAULT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
  `state` enum('pending','taken','retrying','deferred','held','parked') NOT NULL DEFAULT 'pending',
  `attempts` int NOT NULL DEFAULT '0',
  `last_error` text,
  `key_hash` bigint DEFAULT NULL,
  `waits_for` bigint NOT NULL DEFAULT '0',
  `size` bigint GENERATED ALWAYS AS (((length(`body`) + coalesce(length(`headers`),0)) + coalesce(length(`properties`),0))) STORED,
  `timer_id` varbinary(1020) GENERATED ALWAYS AS (if((`deliver_at` is null),NULL,`message_id`)) STORED,
  PRIMARY KEY (`id`),
  KEY `by_state` (`state`,`waits_for`,`deliver_at`,`id`,`size`),
  KEY `by_key` (`key_hash`,`id`),
  KEY `by_timer_id` (`timer_id`),
  KEY `by_timer_key` (`timer_key`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox` WRITE;
/*!40000 ALTER TABLE `surehop_outbox` DISABLE KEYS */;
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (2,'shop','late',0x7061726B6564,'parked',NULL,NULL,NULL,1,'order-7',NULL,NULL,'2026-12-26 11:52:27.104278','parked',1,'unroutable: no queue is bound to exchange \"shop\" for routing key \"late\"; bind one first',1960595052157644837,0);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (3,'shop','good',0x68656C64,'held',NULL,NULL,NULL,1,'order-7',NULL,NULL,'2026-12-26 11:52:27.213610','held',0,NULL,1960595052157644837,1960595052157644837);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (4,'shop','full',0x6465666572726564,'deferred',NULL,NULL,NULL,1,NULL,NULL,NULL,'2026-12-26 11:52:27.316115','deferred',0,'refused by the broker: a queue is full or unavailable',NULL,5869663653248734134);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (5,'shop','late',0x7265747279696E67,'retrying',NULL,NULL,NULL,1,NULL,'2026-12-26 11:52:29.434474',NULL,'2026-12-26 11:52:28.032681','retrying',1,'unroutable: no queue is bound to exchange \"shop\" for routing key \"late\"; bind one first',NULL,0);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (6,'shop','good',0x6475652D74696D6572,'due-timer',NULL,NULL,NULL,1,NULL,'2026-01-01 00:00:00.000000',NULL,'2026-12-26 11:52:29.046461','pending',0,NULL,NULL,0);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (7,'shop','good',0x74696D6572,'timer',NULL,NULL,NULL,1,NULL,'2120-01-01 00:00:00.000000',0x747269616C2D37,'2026-12-26 11:52:29.272152','pending',0,NULL,NULL,0);
INSERT INTO `surehop_outbox` (`id`, `exchange`, `routing_key`, `body`, `message_id`, `content_type`, `headers`, `properties`, `mandatory`, `ordering_key`, `deliver_at`, `timer_key`, `created_at`, `state`, `attempts`, `last_error`, `key_hash`, `waits_for`) VALUES (8,'shop','good',0x00FF0A,'rich','application/octet-stream','{\"small\":{\"$i16\":-7},\"tenant\":\"Zoë\"}','{\"correlation_id\":\"request-1\"}',1,'é',NULL,NULL,'2026-12-26 11:52:29.454144','pending',0,NULL,NULL,0);
/*!40000 ALTER TABLE `surehop_outbox` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_lease`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_lease` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `holder` text NOT NULL,
  `expires_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_lease` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_lease` DISABLE KEYS */;
INSERT INTO `surehop_outbox_lease` VALUES (1,2,'outbox-relay surehop_outbox (pid 27202 on worker)','2026-12-26 11:52:28.916357');
/*!40000 ALTER TABLE `surehop_outbox_lease` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_log`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_log` (
  `id` int NOT NULL,
  `token` bigint NOT NULL,
  `origin` text NOT NULL,
  `captured` mediumtext NOT NULL,
  `resume_at` bigint NOT NULL,
  `last_change` text NOT NULL,
  `read_up_to` datetime(6) NOT NULL,
  `stopped` mediumtext,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_log` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_log` DISABLE KEYS */;
INSERT INTO `surehop_outbox_log` VALUES (1,0,'server_uuid c51a7d42-0122-11f2-b374-02fc00000001','[{\"name\":\"items\",\"schema\":\"shop\",\"since\":4294985369}]',4294984862,'{\"row\":0,\"step\":0,\"transaction\":0}','2026-12-26 11:52:30.012959',NULL);
/*!40000 ALTER TABLE `surehop_outbox_log` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_schema`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_schema` (
  `version` int NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_schema` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_schema` DISABLE KEYS */;
INSERT INTO `surehop_outbox_schema` VALUES (1);
INSERT INTO `surehop_outbox_schema` VALUES (2);
/*!40000 ALTER TABLE `surehop_outbox_schema` ENABLE KEYS */;
UNLOCK TABLES;
DROP TABLE IF EXISTS `surehop_outbox_sent`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `surehop_outbox_sent` (
  `id` bigint NOT NULL AUTO_INCREMENT,
  `message_id` varbinary(1020) NOT NULL,
  `exchange` varchar(255) NOT NULL,
  `routing_key` varchar(255) NOT NULL,
  `sent_at` datetime(6) NOT NULL,
  PRIMARY KEY (`id`),
  KEY `by_message_id` (`message_id`),
  KEY `by_sent_at` (`sent_at`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;

LOCK TABLES `surehop_outbox_sent` WRITE;
/*!40000 ALTER TABLE `surehop_outbox_sent` DISABLE KEYS */;
INSERT INTO `surehop_outbox_sent` VALUES (1,0x73656E74,'shop','good','2026-12-26 11:52:27.793547');
/*!40000 ALTER TABLE `surehop_outbox_sent` ENABLE KEYS */;
UNLOCK TABLES;
/*!40103 SET TIME_ZONE=@OLD_TIME_ZONE */;

/*!40101 SET SQL_MODE=@OLD_SQL_MODE */;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
/*!40014 SET UNIQUE_CHECKS=@OLD_UNIQUE_CHECKS */;
/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CHARACTER_SET_CLIENT */;
/*!40101 SET CHARACTER_SET_RESULTS=@OLD_CHARACTER_SET_RESULTS */;
/*!40101 SET COLLATION_CONNECTION=@OLD_COLLATION_CONNECTION */;
/*!40111 SET SQL_NOTES=@OLD_SQL_NOTES */;

